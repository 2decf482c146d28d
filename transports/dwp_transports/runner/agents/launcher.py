"""The built-in launcher: the part of `ak` interface 1 that the transports speak.

    launcher --version
    launcher doctor --json
    launcher run KIND [@PROFILE] [--cwd DIR] [--timeout S] [--output-format json] [--ask]
        [--model NAME] [--effort WORD] [--resume ID] [--max-usd AMOUNT] [--kit AK] -- PROMPT
    launcher KIND [@PROFILE] [--ask] [--trust-cwd] [--model NAME] [--effort WORD] [-- CLI ARGUMENTS]

`run` copies the agent's output to stderr and, however it ends, prints one JSON envelope on stdout.
With `--kit` it starts the agent through that `ak`. The last form becomes the agent's interactive CLI.
One of these lives beside every sandboxed agent, so it imports little: of its package, only the adapters.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple, NoReturn

from . import kit
from .adapter import AgentAdapter, Turn
from .registry import launchable
from .sessions import profiles_of

VERSION = "0.1.0-builtin"
INTERFACE = 1
OK, FAILED, USAGE, NOT_READY, TIMED_OUT, CANCELLED = range(6)

MAX_ARGUMENT_BYTES = 131_071  # Linux's limit. macOS is held to it too, so a plan runs on any host.
MAX_ANSWER_CHARACTERS = 65_536
TAIL_BYTES = 8 << 20
PIPE_BYTES = 1 << 20  # The most that a pipe holds.
GRACE_S = 3

# The keys that `ak` lets each profile have its own of, as KEY_PROFILE.
PROFILE_KEYS = (
    "AZURE_OPENAI_API_KEY",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "GEMINI_API_KEY",
    "XAI_API_KEY",
    "ZAI_CODING_API_KEY",
)


class Request(NamedTuple):
    kind: str
    profile: str
    cwd: Path
    timeout_s: float
    turn: Turn
    kit: str = ""


class Refused(Exception):
    """The agent was not started."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def known_agents(environ: Mapping[str, str]) -> dict[str, AgentAdapter]:
    return launchable(json.loads(environ.get("DWP_COMMANDS", "{}")))


def agent_named(kind: str, environ: Mapping[str, str]) -> AgentAdapter:
    agents = known_agents(environ)
    if kind not in agents:
        raise Refused(USAGE, f"unknown kind {kind!r}; use one of: {', '.join(sorted(agents))}")
    return agents[kind]


def take_profile(options: list[str]) -> str:
    profile = options.pop(0)[1:].lower() if options and options[0].startswith("@") else "default"
    if not re.fullmatch(r"[a-z0-9_-][a-z0-9._-]{0,31}", profile):
        raise Refused(USAGE, f"@{profile} is not a profile name: use 1 to 32 of a-z, 0-9, '.', '_' and '-'")
    return "default" if profile == "1" else profile


def take_value(options: list[str], name: str) -> str:
    if name not in options[:-1]:
        return ""
    at = options.index(name)
    del options[at]
    return options.pop(at)


def inherits_ask(environ: Mapping[str, str]) -> bool:
    permissions = environ.get("AGENTKIT_PERMISSIONS") or "auto"
    if permissions not in ("auto", "ask"):
        raise Refused(USAGE, f"AGENTKIT_PERMISSIONS is {permissions!r}: set it to 'auto' or 'ask'")
    return permissions == "ask"


def parse(words: list[str], environ: Mapping[str, str], read_input: Callable[[], bytes]) -> Request:
    if "--" not in words[1:]:
        raise Refused(USAGE, "expected: run KIND [@PROFILE] [options] -- PROMPT")
    divide = words.index("--", 1)
    kind, *options = words[:divide]
    prompt = " ".join(words[divide + 1 :])
    if prompt == "-":
        prompt = os.fsdecode(read_input())
    if not prompt.strip() or prompt.lstrip().startswith("-") or "\0" in prompt:
        raise Refused(USAGE, "the prompt may not be blank, begin with '-' or hold a NUL byte")

    profile, ask = take_profile(options), inherits_ask(environ)
    values = {"--cwd": ".", "--timeout": "0", "--output-format": "json"}
    values |= dict.fromkeys(("--model", "--effort", "--resume", "--max-usd", "--kit"), "")
    while options:
        option = options.pop(0)
        if option == "--ask":
            ask = True
        elif option in values and options:
            values[option] = options.pop(0)
        else:
            raise Refused(USAGE, f"unknown or incomplete option {option}")
    if values["--output-format"] != "json":
        raise Refused(USAGE, "the built-in launcher has only --output-format json")
    cwd = Path(values["--cwd"]).absolute()
    if not cwd.is_dir():
        raise Refused(USAGE, f"--cwd {cwd} is not a directory")
    turn = Turn(prompt, ask, values["--model"], values["--effort"], values["--resume"], values["--max-usd"])
    return Request(kind, profile, cwd, parse_timeout(values["--timeout"]), turn, values["--kit"])


def parse_timeout(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) or math.inf
    raise Refused(USAGE, f"--timeout {text} is not a number of seconds")


def command_line(request: Request, environ: Mapping[str, str]) -> tuple[AgentAdapter, list[str]]:
    try:
        if request.kit:
            agent = kit.cli_behind(request.kind)
            argv = [request.kit, *kit.headless_arguments(request.kind, request.profile, request.turn)]
        else:
            agent = agent_named(request.kind, environ)
            argv = agent.headless_argv(request.turn)
    except ValueError as error:
        raise Refused(USAGE, str(error)) from error
    longest = max(len(os.fsencode(word)) for word in argv)
    if longest > MAX_ARGUMENT_BYTES:
        raise Refused(
            NOT_READY,
            f"the prompt makes an argument of {longest:,} bytes, and the limit is {MAX_ARGUMENT_BYTES:,};"
            " shorten it, or use a command without {prompt}, which reads it on stdin",
        )
    return agent, argv


def environment(agent: AgentAdapter, request: Request, environ: Mapping[str, str]) -> dict[str, str]:
    withheld = ("DWP_COMMANDS", "AGENTKIT_PERMISSIONS", *(f"{key}_" for key in PROFILE_KEYS))
    env = {name: value for name, value in environ.items() if not name.startswith(withheld)}
    env["PWD"] = str(request.cwd)  # A CLI may work where this points, whatever its real directory.
    env["AGENTKIT_ACTIVE_ACCOUNT"] = f"{request.kind}/@{request.profile}"
    if request.turn.ask:
        env["AGENTKIT_PERMISSIONS"] = "ask"
    if request.profile == "default":
        return env

    home = profiles_of(request.kind, environ) / request.profile
    if not home.is_dir():
        raise Refused(NOT_READY, f"{request.kind} has no profile @{request.profile}; create {home}")
    env["AGENTKIT_ACTIVE_PROFILE"] = f"@{request.profile}"
    env.update({name: str(home / folder) for name, folder in agent.profile_folders.items()})
    suffix = re.sub(r"[.-]", "_", request.profile.upper())
    for key in PROFILE_KEYS:
        env.pop(key, None)  # Falling back to the default's key would spend the wrong account.
        if f"{key}_{suffix}" in environ:
            env[key] = environ[f"{key}_{suffix}"]
    return env


@contextlib.contextmanager
def standard_input(agent: AgentAdapter, prompt: str) -> Iterator[int | IO[bytes]]:
    if not agent.prompt_on_stdin:
        yield subprocess.DEVNULL
        return
    import tempfile

    # A pipe would block us on an agent that never reads it.
    with tempfile.TemporaryFile() as file:
        file.write(os.fsencode(prompt))
        file.seek(0)
        yield file


class Launch:
    """One `run`, from its words to its envelope. Whoever makes it watches over the agent in between."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._known: dict[str, Any] = {"kind": None, "profile": "@default", "cwd": None}
        self._size = 0
        self._tail = bytearray()

    def start(self, request: Request, environ: Mapping[str, str], **options: Any) -> subprocess.Popen[bytes]:
        """Start the agent with a pipe for its stdout, and further `options` for `Popen`. Raises `Refused`."""
        self._request = request
        self._known.update(kind=request.kind, profile=f"@{request.profile}", cwd=str(request.cwd))
        self._agent, argv = command_line(request, environ)
        env = dict(environ) if request.kit else environment(self._agent, request, environ)
        options.update(cwd=request.cwd, env=env, stdout=subprocess.PIPE, start_new_session=True)
        try:
            with standard_input(self._agent, request.turn.prompt) as stdin:
                return subprocess.Popen(argv, stdin=stdin, **options)
        except OSError as error:
            raise Refused(NOT_READY, f"{self._agent.program} failed to start: {error.strerror}") from error

    def add(self, chunk: bytes) -> None:
        """Take some of the agent's stdout."""
        self._size += len(chunk)
        self._tail += chunk
        del self._tail[:-TAIL_BYTES]

    def ended(self, cli_exit: int, cut_short: int | None) -> dict[str, Any]:
        """The envelope of an agent that ran. `cut_short` is TIMED_OUT or CANCELLED if it was ended."""
        if self._request.kit and cli_exit in (USAGE, NOT_READY) and not (self._size or cut_short):
            reason = f"ak did not start {self._request.kind}; the run's log says why"
            return self.refused(Refused(cli_exit, reason))
        answer, failed = read_answer(self._agent, self._tail.decode(errors="replace"))
        return self._envelope(
            exit=cut_short or (FAILED if failed or cli_exit else OK),
            cli_exit=cli_exit,
            result_text=answer[:MAX_ANSWER_CHARACTERS],
            truncated=len(answer) > MAX_ANSWER_CHARACTERS or self._size > TAIL_BYTES,
        )

    def refused(self, refusal: Refused) -> dict[str, Any]:
        return self._envelope(
            exit=refusal.status, cli_exit=None, result_text="", truncated=False, error=str(refusal)
        )

    def _envelope(self, **fields: object) -> dict[str, Any]:
        duration_s = round(time.monotonic() - self._started, 3)
        return {"interface": INTERFACE, **self._known, **fields, "duration_s": duration_s}


def copy_output(pipe: int, launch: Launch) -> bool:
    """Copy to our stderr all that the pipe holds now, without waiting for more. False once it has ended."""
    with contextlib.suppress(BlockingIOError):
        if not (chunk := os.read(pipe, PIPE_BYTES)):
            return False
        launch.add(chunk)
        with contextlib.suppress(OSError):  # The agent works on when its transcript has no reader.
            while chunk:
                chunk = chunk[os.write(2, chunk) :]
    return True


def watch_signals() -> int:
    """A descriptor that yields the number of each SIGCHLD, SIGINT and SIGTERM."""
    numbers, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    return numbers


def signal_group(child: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS gives EPERM for zombies.
        os.killpg(child.pid, number)


def follow(child: subprocess.Popen[bytes], launch: Launch, signals: int, timeout_s: float) -> int | None:
    """Wait for the agent itself, not for its pipe, which a grandchild may hold for ever.

    Returns TIMED_OUT or CANCELLED if we ended it.
    """
    assert child.stdout
    pipe, is_open = child.stdout.fileno(), True
    os.set_blocking(pipe, False)
    deadline = time.monotonic() + timeout_s
    cut_short = None
    while child.poll() is None:
        wait_s = min(max(deadline - time.monotonic(), 0), 3600)
        ready, _, _ = select.select([signals, pipe] if is_open else [signals], [], [], wait_s)
        if pipe in ready:
            is_open = copy_output(pipe, launch)
        cancelled = signals in ready and set(os.read(signals, 512)) != {signal.SIGCHLD}
        overdue = time.monotonic() >= deadline
        if cut_short is None and (cancelled or overdue):
            cut_short = CANCELLED if cancelled else TIMED_OUT
            deadline = time.monotonic() + GRACE_S
            signal_group(child, signal.SIGTERM)
        elif overdue:
            break
    signal_group(child, signal.SIGKILL)
    child.wait()
    copy_output(pipe, launch)
    return cut_short


def events(stdout: str) -> Iterator[dict[str, Any]]:
    for line in re.finditer(r"^\{.*", stdout, re.MULTILINE):
        with contextlib.suppress(ValueError, RecursionError):
            yield json.loads(line[0])


def read_answer(agent: AgentAdapter, stdout: str) -> tuple[str, bool]:
    """The agent's last message, or else all that it printed, and whether its events say that it failed."""
    answer, failed = None, False
    for event in events(stdout):
        answer = agent.answer(event, answer)
        if result := agent.result(event):
            failed = result.failed
    return stdout.strip() if answer is None else answer, failed


def run(words: list[str], environ: Mapping[str, str]) -> dict[str, Any]:
    """Run the agent to its end, and give the envelope."""
    launch = Launch()
    try:
        request = parse(words, environ, sys.stdin.buffer.read)
        signals = watch_signals()
        child = launch.start(request, environ)
    except Refused as refusal:
        return launch.refused(refusal)
    cut_short = follow(child, launch, signals, request.timeout_s)
    return launch.ended(child.returncode, cut_short)


def become_cli(words: list[str], environ: Mapping[str, str]) -> NoReturn:
    divide = words.index("--", 1) if "--" in words[1:] else len(words)
    kind, *options = words[:divide]
    agent, profile = agent_named(kind, environ), take_profile(options)
    chosen = {name: take_value(options, f"--{name}") for name in ("model", "effort")}
    for option in options:
        if option not in ("--ask", "--trust-cwd"):
            raise Refused(USAGE, f"unknown option {option}; put arguments for the CLI after --")
    request = Request(
        kind, profile, Path.cwd(), math.inf, Turn("", inherits_ask(environ) or "--ask" in options)
    )
    try:
        argv = agent.interactive_argv(
            ask=request.turn.ask, trust=request.cwd if "--trust-cwd" in options else None, **chosen
        )
    except ValueError as error:
        raise Refused(USAGE, str(error)) from error
    env = environment(agent, request, environ)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would keep that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv + words[divide + 1 :], env)
    except OSError as error:
        raise Refused(NOT_READY, f"{argv[0]} failed to start: {error.strerror}") from error


def doctor(environ: Mapping[str, str]) -> dict[str, object]:
    """What is present. Nothing is run, so versions and logins stay unknown."""
    import shutil

    agents = known_agents(environ)
    return {
        "interface": INTERFACE,
        "version": VERSION,
        "os": {"linux": "linux", "darwin": "macos"}.get(sys.platform, "unknown"),
        "kinds": {
            kind: {"installed": bool(shutil.which(agent.program)), "version": None, "logged_in": None}
            for kind, agent in agents.items()
        },
        "profiles": {
            kind: sorted(home.name for home in profiles_of(kind, environ).glob("*") if home.is_dir())
            for kind in agents
        },
        "keys": sorted(name for name in environ if name.startswith(PROFILE_KEYS)),
        "permissions": "ask" if environ.get("AGENTKIT_PERMISSIONS") == "ask" else "auto",
        "aliases": {"classic": False, "custom": []},
        "herdr_hooks": {},
        "problems": [],
    }


def run_command(words: list[str]) -> int:
    if words[:1] == ["run"]:
        envelope = run(words[1:], os.environ)
        if "error" in envelope:
            print(f"ak: {envelope['error']}", file=sys.stderr)
        print(json.dumps(envelope))
        return int(envelope["exit"])
    if words == ["doctor", "--json"]:
        print(json.dumps(doctor(os.environ)))
    elif words == ["--version"]:
        print(f"dwpd launcher {VERSION} (interface {INTERFACE})")
    elif words and words[0] != "doctor" and not words[0].startswith("-"):
        try:
            become_cli(words, os.environ)
        except Refused as refusal:
            print(f"ak: {refusal}", file=sys.stderr)
            return refusal.status
    else:
        print(__doc__, file=sys.stderr)
        return USAGE
    return OK


def main(*words: str) -> NoReturn:
    status = run_command(list(words))
    sys.stdout.flush()
    os._exit(status)  # Taking the interpreter apart takes milliseconds, and nothing needs it.
