"""`dwp contract`: validate contracts and journals, and compute ids. It writes nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from dwp.cli.dwp.group import new_group
from dwp.cli.terminal import say
from dwp.record.format.contract import Contract, InvalidContract, canonical, load_contract, read_document
from dwp.record.format.encoding import UnreadableJson, parse_json, sha256_hex
from dwp.record.format.events import MAX_LINE_BYTES, numbered_problems
from dwp.record.rules.contract_rules import chain_problems, draft_problems, warnings

app = new_group(
    "Validate contracts and journals, and compute ids. Exits 0 if valid, 1 if not, 2 on bad usage."
)

File = Annotated[Path, typer.Argument(metavar="FILE")]


@app.command()
def compute_id(file: File) -> None:
    """Print a contract's id, without validating it."""
    say(sha256_hex(canonical(read_document(file))))


@app.command()
def validate_contract(
    file: File,
    parent: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="An earlier revision; one above 1 needs its parent. Repeatable."),
    ] = None,
    recorded: Annotated[
        bool, typer.Option("--recorded", help="It is already approved: only warn about the rules for drafts.")
    ] = False,
) -> None:
    """Check a contract, and its place in the chain of revisions."""
    contract = _load(file)
    problems = chain_problems(contract, [_load(path) for path in parent or []])
    advice = warnings(contract)
    (advice if recorded else problems).extend(draft_problems(contract))
    for warning in advice:
        say(f"WARN {file}: {warning}")
    if problems:
        _fail(file, problems)
    say(
        f"OK: v{contract.generation.number} contract valid (plan {contract.plan}, "
        f"revision {contract.revision}, {len(contract.acceptance.criteria)} criteria, "
        f"{len(contract.tasks)} tasks, contract_id {contract.id})"
    )


@app.command()
def validate_journal(
    file: File,
    contract: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also check the events against this contract.")
    ] = None,
) -> None:
    """Check every event of a journal, and their order."""
    against = _load(contract) if contract else None
    events: dict[int, object] = {}
    problems = []
    for number, line in _lines(file):
        try:
            events[number] = parse_json(line, source=f"line {number}")
        except UnreadableJson as error:
            problems.append(str(error))
    problems.extend(f"line {number}: {text}" for number, text in numbered_problems(events.items(), against))
    if problems:
        _fail(file, problems)
    counts = Counter(event["type"] for event in events.values() if isinstance(event, dict))
    summary = ", ".join(f"{name} x{count}" for name, count in sorted(counts.items()))
    say(f"OK: {len(events)} journal events valid ({summary})")


def _lines(file: Path) -> Iterator[tuple[int, bytes]]:
    with file.open("rb") as journal:
        for number, line in enumerate(iter(lambda: journal.readline(MAX_LINE_BYTES + 1), b""), start=1):
            if len(line) > MAX_LINE_BYTES:
                _fail(file, [f"line {number} is over the limit of {MAX_LINE_BYTES:,} bytes; check the path"])
            if line.strip():
                yield number, line.rstrip()


def _load(file: Path) -> Contract:
    try:
        return load_contract(file)
    except InvalidContract as error:
        _fail(file, error.problems)


def _fail(file: Path, problems: Sequence[str]) -> NoReturn:
    for problem in problems:
        say(f"FAIL {file}: {problem}")
    raise typer.Exit(1)
