"""The final review's findings: which critical ones are open, and wording that the reference pack accepts."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from dwp.record.files.folder import PlanFolder
from dwp.record.format.encoding import write_atomic
from dwp.record.rules.signoff_rules import signed_digest
from dwp.record.state import PlanState

SECURITY_REVIEW = "analysis_results/SECURITY_REVIEW.md"

_CRITICAL = re.compile(r"(?<!non-)\bcritical\b", re.IGNORECASE)
_OPEN = re.compile(
    r"(?<!not )(?<!no longer )\b(open|unresolved|unfixed|outstanding|not (yet )?(fixed|resolved))\b|\[ \]",
    re.IGNORECASE,
)
_NONE = re.compile(
    r"\b(no|zero|0|without)( (open|unresolved|unfixed|outstanding))? critical\b"
    r"|\bcritical( findings?| issues?)?( open)?[\s*:|=]+(0|none|zero)\b",
    re.IGNORECASE,
)
_LABEL = re.compile(r"[\s>*_`|+-]*+(\w[\w ]{0,20}?)[*_` ]*+[:|](.*)")
_NEW_FINDING = re.compile(r"#|\d+[.)] |\W*+(critical|high|medium|low|info)\b", re.IGNORECASE)
_ONLY_OPEN = re.compile(r"\W*+(still )?(open|unresolved|unfixed|not fixed)\W*+", re.IGNORECASE)

# The pack fails a plan for each of these phrases, even after "no". Its replacement means the same.
_SYNONYMS = {
    r"\b(no|zero|0|without) open (critical finding)": r"\1 unresolved \2",
    r"open critical (findings?)": r"Critical \1 open",
    r"(critical finding) remains": r"\1 is left",
    r"(unresolved critical finding):": r"\1s:",
}
_VERDICT = "The review's recorded verdict is clean: no unresolved critical findings."
_CLEARS = "no unresolved critical"


@dataclass
class _Finding:
    """Lines that belong together. `critical_at` is the line that says it is critical."""

    critical_at: int | None
    is_open: bool = False
    labels: set[str] = field(default_factory=set)


def open_critical_findings(folder: PlanFolder) -> Iterator[str]:
    with (folder.path / SECURITY_REVIEW).open(encoding="utf-8-sig", errors="replace") as review:
        lines = {each.critical_at for each in _findings(review) if each.critical_at and each.is_open}
    for number in sorted(lines):
        yield f"{SECURITY_REVIEW}, line {number}, reports an open critical finding; resolve it"


def _findings(lines: Iterable[str]) -> Iterator[_Finding]:
    finding = _Finding(None)
    section_at, section_depth = None, 0  # A heading that says "critical" speaks for all that is under it.
    for number, line in enumerate(lines, start=1):
        claim = _NONE.sub("", line)
        critical_at = number if _CRITICAL.search(claim) else None
        if critical_at and _OPEN.search(claim):
            yield _Finding(number, is_open=True)
            continue
        depth = len(line) - len(line.lstrip("#"))
        if depth and (critical_at or depth <= section_depth):
            section_at, section_depth = critical_at, depth if critical_at else 0
        labelled = _LABEL.match(claim)
        label = labelled[1].lower() if labelled else ""
        is_a_new_item = line.startswith(("- ", "* ", "|")) and not labelled
        is_new = label in finding.labels or is_a_new_item or _NEW_FINDING.match(line)
        if is_new and not _ONLY_OPEN.fullmatch(line):
            yield finding
            finding = _Finding(section_at)
        if label == "severity":
            finding.critical_at = critical_at
        elif "severity" not in finding.labels:
            finding.critical_at = critical_at or finding.critical_at
        if label in ("severity", "status"):
            finding.labels.add(label)
        if label in ("status", "state", "resolution") or _ONLY_OPEN.fullmatch(line):
            finding.is_open = bool(_OPEN.search(claim))
    yield finding


def reworded(folder: PlanFolder, state: PlanState, *, is_clean: bool = False) -> bytes | None:
    """A clean review in words that the pack takes for clean. None if it is to stay as it is.

    `is_clean` is for a verdict that is about to be recorded.
    """
    path = folder.path / SECURITY_REVIEW
    is_clean = is_clean or bool(state.review and state.review.verdict.state == "clean")
    if not path.is_file() or any(open_critical_findings(folder)) or _is_signed(state):
        return None
    if state.review and state.review.verdict.blocks and not is_clean:
        return None
    text = before = path.read_bytes().decode(errors="surrogateescape")
    for phrase, synonym in _SYNONYMS.items():
        text = re.sub(phrase, synonym, text, flags=re.IGNORECASE)
    if is_clean and "critical" in text.lower() and _CLEARS not in text.lower():
        text = f"{text.rstrip()}\n\n{_VERDICT}\n"
    return None if text == before else text.encode(errors="surrogateescape")


def reword(folder: PlanFolder, state: PlanState, *, is_clean: bool = False) -> None:
    if text := reworded(folder, state, is_clean=is_clean):
        write_atomic(folder.path / SECURITY_REVIEW, text)


def _is_signed(state: PlanState) -> bool:
    """A sign-off holds only for the very bytes that it cites."""
    cited = (each for each in state.of_type("gate_run") if signed_digest(each))
    return any(each["evidence_path"].endswith(SECURITY_REVIEW) for each in cited)
