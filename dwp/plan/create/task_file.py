"""The task file: what a person writes, and how a mistake in it is put to them."""

import difflib
import posixpath
import re
import subprocess
import tomllib
from collections.abc import Iterator
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from dwp.errors import DwpError
from dwp.record.format.contract import MAX_TITLE_LENGTH
from dwp.record.format.encoding import MIB, field_path
from dwp.record.format.events import MAX_COMMAND_LENGTH
from dwp.record.format.fields import MAX_PROBLEMS_SHOWN, Closed, NonEmpty, NotBlank, Text, explain, listed
from dwp.record.format.options import KIND_PATTERN, MODEL_PATTERN, Land, MergeMethod, Reviewer

VERSION = 1
MAX_BYTES = 4 * MIB
MAX_TASKS = 2000
MAX_KEY_PARTS = 16
MAX_INSTRUCTION_CHARACTERS = 30_000
MAX_MESSAGE_CHARACTERS = 10_000

_NAME = re.compile(r"(?=.{1,60}$)[A-Za-z0-9]+([-_ ][A-Za-z0-9]+)*")
# A string that is never closed matches too, so that no text is looked at twice.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]++|\\.|"(?!""))*+"{0,5}'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}"
    r'|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'[^'\n]*+'?|#[^\n]*+",
    re.DOTALL,
)
_LONG_KEY = re.compile(rf"(?:\.[\w \t-]++){{{MAX_KEY_PARTS}}}")


class InvalidTaskFile(DwpError):
    def __init__(self, source: Path | str, problems: list[str]) -> None:
        super().__init__(f"{source}:{listed(problems)}")


@lru_cache(maxsize=4 * MAX_TASKS)  # Naming each new task looks at all the others.
def task_id(name: str) -> str:
    return "T-" + re.sub("[_ ]", "-", name.strip().removeprefix("T-").lower())


def _one_or_more(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _path(text: str) -> str:
    path = posixpath.normpath(text.strip())
    top = path.partition("/")[0]
    if "\\" in path or not path.isprintable():
        raise ValueError(f"is {text!r:.80}; write one path, with / between its folders")
    if re.search(r",\s|^[^{]*\{[^,]*,.*\}|\.\w+([,;]| \S+\.\w+$)", path):
        raise ValueError(f'is {text!r:.80}, which reads as several paths; write a list, as ["a.py", "b.py"]')
    if top in ("", "..", "~"):
        raise ValueError(f"is {text!r:.80}; write a path from the top of the repository")
    if top.lower() in (".dwp", ".git"):
        raise ValueError(f"is {text!r:.80}, and no change under {top} can land; remove it")
    return path


def _command(text: str) -> str:
    command = text.strip()
    if "\n" in command:
        raise ValueError("has several lines, of which only the last would decide; write a list of commands")
    if "\0" in command or command[0] in "#“”":
        raise ValueError(f"is {text!r:.80}; write a shell command")
    if said := _syntax_error(command):
        raise ValueError(f"cannot be parsed ({said:.120}); write it for /bin/sh, which need not be bash")
    return command


@lru_cache(maxsize=65536)
def _syntax_error(command: str) -> str | None:
    # With -n it only parses. Later, a syntax error would look like work that is not done yet.
    parsed = subprocess.run(["/bin/sh", "-nc", "--", command], capture_output=True, check=False)
    if not parsed.returncode:
        return None
    return _one_line(parsed.stderr.decode(errors="replace")) or f"exit {parsed.returncode}"


def _branch(text: str) -> str:
    name = text.strip()
    checked = name.isprintable() and not name.startswith("-") and name != "HEAD"
    if (
        not checked
        or subprocess.run(["git", "check-ref-format", f"refs/heads/{name}"], check=False).returncode
    ):
        raise ValueError(f"is {text!r:.80}, which git does not allow; write a name such as feature/search")
    return name


def _message(text: str) -> str:
    if "\0" in text:
        raise ValueError("has a NUL character; remove it")
    return text.strip()


def _word(pattern: str, example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"is {text!r:.80}; write one word, such as {example}")
        return text

    return AfterValidator(check)


def _reviewers(value: object) -> object:
    named = [] if value == "none" else _one_or_more(value)
    if not isinstance(named, list) or any(each not in ("agent", "person") for each in named):
        raise ValueError(f'is {value!r:.80}; write "none", "person", "agent" or ["agent", "person"]')
    return sorted(set(named))


_Reviewers = Annotated[list[Reviewer], BeforeValidator(_reviewers)]
_Title = Annotated[NotBlank[Annotated[str, Field(max_length=MAX_TITLE_LENGTH)]], AfterValidator(_one_line)]
_Path = Annotated[Text, AfterValidator(_path)]
_Command = Annotated[NotBlank[Annotated[str, Field(max_length=MAX_COMMAND_LENGTH)]], AfterValidator(_command)]
_Paths = Annotated[list[_Path], BeforeValidator(_one_or_more)]
_Commands = Annotated[list[_Command], BeforeValidator(_one_or_more)]
_Message = Annotated[
    NotBlank[Annotated[str, Field(max_length=MAX_MESSAGE_CHARACTERS)]], AfterValidator(_message)
]
_Whole = Annotated[int, Field(gt=0, le=10**15)]
_Amount = Annotated[float, Field(gt=0, le=10**15)]


class _AgentKeys(Closed):
    agent: Annotated[str, _word(KIND_PATTERN, "claude")] | None = None
    model: Annotated[str, _word(MODEL_PATTERN, "sonnet")] | None = None
    effort: Annotated[str, _word(KIND_PATTERN, "high")] | None = None
    retry_model: Annotated[str, _word(MODEL_PATTERN, "opus")] | None = None


class Entry(_AgentKeys):
    title: _Title
    instructions: Annotated[str, Field(max_length=MAX_INSTRUCTION_CHARACTERS)] = ""
    files: Annotated[NonEmpty[_Path], BeforeValidator(_one_or_more)] | None = None
    check: _Commands = Field(default_factory=list)
    after: Annotated[list[Text], BeforeValidator(_one_or_more)] = Field(default_factory=list)
    protect: _Paths = Field(default_factory=list)
    commit_message: _Message | None = None
    issue: _Whole | None = None
    may_change_nothing: bool = False
    review: _Reviewers | None = None


class Budget(Closed):
    tokens: _Whole | None = None
    usd: _Amount | None = None
    hours: _Amount | None = None
    launches: _Whole | None = None


class TaskFile(_AgentKeys):
    version: int = VERSION
    title: _Title | None = None
    goal: Text | None = None
    overlap: Literal["wait", "merge"] | None = None
    check: _Commands = Field(default_factory=list)
    append_only: _Paths | None = None
    regenerate: dict[_Path, _Command] = Field(default_factory=dict)
    branch: Annotated[Text, AfterValidator(_branch)] | None = None
    land: Land = "branch"
    merge: MergeMethod | None = None
    protect: _Paths = Field(default_factory=list)
    review: _Reviewers = Field(default_factory=list)
    budget: Budget = Field(default_factory=Budget)
    tasks: Annotated[dict[str, Entry], Field(min_length=1)]

    @property
    def overlap_or_default(self) -> Literal["wait", "merge"]:
        return self.overlap or ("wait" if all(each.files for each in self.tasks.values()) else "merge")


def read_task_file(path: Path, defaults: dict[str, Any]) -> TaskFile:
    text = text_of(path, if_missing="`dwpd create --example` prints a task file to start from")
    return task_file_from(defaults | document_in(text, path), path)


def task_file_from(document: dict[str, Any], source: Path | str) -> TaskFile:
    """Whatever tasks are made from, they pass through here. `source` names that in an error."""
    if problem := _wrong_shape(document):
        raise InvalidTaskFile(source, [problem])
    try:
        file = TaskFile.model_validate(document)
    except ValidationError as error:
        raise InvalidTaskFile(source, list(_field_problems(error))) from error
    if problems := [*_name_problems(file), *_order_problems(file), *_review_problems(file)]:
        raise InvalidTaskFile(source, problems)
    if file.merge and file.land == "branch":
        raise InvalidTaskFile(source, ['merge: it is for pull requests; add land = "pull-requests"'])
    if not file.check and not any(entry.check for entry in file.tasks.values()):
        raise InvalidTaskFile(
            source, ["tasks: none has a check; give each a command that passes once it is done"]
        )
    return file


def text_of(path: Path, *, if_missing: str) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise DwpError(f"{path} is over the limit of {MAX_BYTES // MIB} MiB", remedy="split the plan")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise DwpError(f"cannot read {path}: {error.strerror}", remedy=if_missing) from error
    except UnicodeDecodeError as error:
        raise DwpError(f"{path} is not UTF-8 text", remedy="save it as UTF-8") from error


def document_in(text: str, source: Path | str) -> dict[str, Any]:
    # The parser's time and memory grow with the square of a key's parts.
    bare = _STRING_OR_COMMENT.sub(lambda found: "_" + "\n" * found[0].count("\n"), text)
    if key := _LONG_KEY.search(bare):
        number = 1 + bare.count("\n", 0, key.start())
        problem = f"line {number}: has a key of over {MAX_KEY_PARTS} parts; put text with dots in quotes"
        raise InvalidTaskFile(source, [problem])
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # The line is quoted, so that a character that looks like a space shows.
        at = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        lines = text.split("\n")
        line = f", in {lines[int(at[1]) - 1]!r:.80}" if at else ""
        remedy = "text goes in straight quotes: '…' if it has a backslash, and '''…''' for several lines"
        if re.search(r"^[-*+] \[[ xX]\]", bare, re.MULTILINE):
            remedy = "a checklist needs a name that ends in .md"
        raise DwpError(f"{source} is not valid TOML: {error}{line}", remedy=remedy) from error


def _wrong_shape(document: dict[str, Any]) -> str | None:
    """What would make every other complaint beside the point."""
    tasks = document.get("tasks", document.get("task"))
    if document.get("version", VERSION) != VERSION:
        return f"version: this dwpd reads only version {VERSION}; write that, or upgrade dwpd"
    if not isinstance(tasks, dict) or not all(isinstance(each, dict) for each in tasks.values()):
        return "tasks: start each task with a line of its own, such as [tasks.add-search]"
    if len(tasks) > MAX_TASKS:
        return f"tasks: there are {len(tasks)}, and the limit is {MAX_TASKS}; split the plan"
    generated = document.get("regenerate")
    for name, command in generated.items() if isinstance(generated, dict) else ():
        if name in TaskFile.model_fields:
            return f'regenerate.{name}: move it above [regenerate], or write "./{name}" if it is a file'
        if isinstance(command, dict):
            return 'regenerate: put each file\'s name in quotes, as "uv.lock" = "uv lock"'
    return None


def _field_problems(error: ValidationError) -> Iterator[str]:
    for detail in error.errors(include_url=False):
        *section, key = detail["loc"]
        problem = explain(detail).replace("an object", "a table")
        if detail["type"] == "extra_forbidden":
            keys = list(
                (TaskFile if not section else Budget if section == ["budget"] else Entry).model_fields
            )
            near = difflib.get_close_matches(str(key).lower(), keys, n=1)
            problem = f"is not a key here; write {near[0] if near else 'one of ' + ', '.join(keys)}"
        yield f"{_place(*detail['loc'])}: {problem}"


def _name_problems(file: TaskFile) -> Iterator[str]:
    first_named: dict[str, str] = {}
    for name in file.tasks:
        if not _NAME.fullmatch(name):
            yield f"{_place('tasks', name)}: name it with up to 60 of a-z, 0-9 and -, such as add-search"
        elif (first := first_named.setdefault(task_id(name), name)) != name:
            yield f"{_place('tasks', name)}: is {task_id(name)}, and so is {first}; rename one"


def _order_problems(file: TaskFile) -> Iterator[str]:
    names = {task_id(name): name for name in file.tasks}
    afters = ((name, other) for name, entry in file.tasks.items() for other in entry.after)
    for count, (name, other) in enumerate(pair for pair in afters if task_id(pair[1]) not in names):
        problem = f"{_place('tasks', name, 'after')}: {other!r:.80} is no task"
        if count < MAX_PROBLEMS_SHOWN:  # Each search reads every name.
            (near,) = difflib.get_close_matches(other[:100], list(file.tasks), n=1, cutoff=0)
            problem += f"; the nearest is {near}"
        yield problem
    graph = {task_id(name): map(task_id, entry.after) for name, entry in file.tasks.items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = [names[each] for each in reversed(error.args[1])]
        yield f"{_place('tasks', cycle[0], 'after')}: goes in a circle ({' after '.join(cycle)}); remove one"


def _review_problems(file: TaskFile) -> Iterator[str]:
    """A sign-off that was a task's only gate would complete it, even if its work then failed to land."""
    for name, entry in file.tasks.items():
        if (file.review if entry.review is None else entry.review) and not (entry.check or file.check):
            yield f'{_place("tasks", name)}: a review follows the checks; give it a check, or review = "none"'


def _place(*steps: int | str) -> str:
    """As TOML spells it, where a key may have hyphens."""
    return re.sub(r"\['([\w-]+)'\]", r".\1", field_path(steps)).removeprefix(".")
