"""A plan's folder: where its records are, and which contract is live."""

import os
import re
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from dwp.errors import DwpError
from dwp.record.format import options
from dwp.record.format.contract import Contract, load_contract, read_document
from dwp.record.format.encoding import MIB, read_json, sha256_hex, write_atomic
from dwp.record.format.generations import GENERATIONS, schema_url
from dwp.record.format.options import PlanOptions

EXPORT_MANIFEST = "EXPORT_MANIFEST.json"
MAX_MANIFEST_BYTES = MIB
_RECORD = re.compile(
    r"(manifest|contract)\.json|journal[^/]*|(contracts|gates|analysis_results/delegations)/.*"
)


class PlanNotFound(DwpError):
    """A path or selector names no plan, or several."""


class UnusablePlan(DwpError):
    """The folder lacks what a plan of v6 or later has."""


@dataclass(frozen=True)
class PlanFolder:
    path: Path

    def __post_init__(self) -> None:
        # Symlinks stay: a `.dwp` that links elsewhere still belongs to the repository that holds the link.
        object.__setattr__(self, "path", Path(os.path.normpath(self.path.absolute())))

    @classmethod
    def at(cls, argument: Path) -> Self:
        """The plan that a command line names by its folder, or by a file directly inside it."""
        if argument.is_dir():
            return cls(argument)
        folder = cls(argument.parent)
        if argument.is_file() and folder.name.startswith("PLAN_"):
            return folder
        raise PlanNotFound(
            f"{argument} is not a plan folder", remedy="give a folder such as .dwp/plans/PLAN_001_add_search"
        )

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def dwp_root(self) -> Path:
        """The folder that holds `plans/` and `config.json`: normally the repository's `.dwp`."""
        return self.path.parent.parent

    @property
    def repo_root(self) -> Path:
        return self.dwp_root.parent if self.dwp_root.name == ".dwp" else self.path.parent

    def has_records(self, *, with_journal: bool) -> bool:
        """Whether a contract is there at present, and a journal or an archive of one if that is asked."""
        try:
            names = os.listdir(self.path)  # noqa: PTH208 - a Path for each name would slow every append
        except OSError:
            return False
        has_journal = any(name.startswith("journal") and name.endswith(".ndjson") for name in names)
        return ("contract.json" in names or "contracts" in names) and (has_journal or not with_journal)

    def make_subfolder(self, path: Path) -> None:
        """It never makes the plan's own folder, which would be in the way of one that was moved aside."""
        folder = self.path
        for name in path.relative_to(folder).parts:
            (folder := folder / name).mkdir(exist_ok=True)

    def cited_file(self, cited: str) -> Path | None:
        """The file that an event's path names: absolute, or else in this folder or in the repository."""
        # Evidence may be prose, and `Path.is_file` raises for a name that is too long.
        return next(filter(os.path.isfile, (self.path / cited, self.repo_root / cited)), None)

    def revision_files(self) -> list[Path]:
        """The chain in `contracts/`, by name. It is empty until the first amendment."""
        chain = self.path / "contracts"
        return (
            sorted(file for file in chain.iterdir() if file.name.endswith(".json")) if chain.is_dir() else []
        )

    def live_contract(self) -> Contract:
        """The highest revision of the chain, or else `contract.json`."""
        if chain := self.revision_files():
            return load_contract(max(chain, key=_revision))
        if not (self.path / "contract.json").exists():
            raise self._why_no_contract()
        return load_contract(self.path / "contract.json")

    def options_of(self, contract: Contract) -> PlanOptions:
        if (digest := options.cited_digest(contract)) is None:
            return PlanOptions()
        path = self.path / options.file_name(digest)
        content = path.read_bytes() if path.exists() else None
        if content is None or sha256_hex(content) != digest:
            raise UnusablePlan(
                f"{path} {'is missing' if content is None else 'has changed since it was approved'}",
                remedy="restore it from a copy; only `dwpd create --amend` may change it",
            )
        try:
            return PlanOptions.model_validate_json(content)
        except ValidationError as error:
            raise UnusablePlan(f"{path} was written by a later dwpd", remedy="upgrade dwpd") from error

    def write_options(self, chosen: PlanOptions) -> None:
        """Call it before a contract cites them."""
        content = chosen.encode()
        write_atomic(self.path / options.file_name(sha256_hex(content)), content)

    def contract_stamp(self) -> Hashable:
        """Changes whenever the live contract may have. It reads no file; take it before loading."""
        return tuple(_stamp(file) for file in [self.path / "contract.json", *self.revision_files()])

    def refuse_as_output(self, path: Path) -> None:
        """A slip in `--out` must not cost the plan's history."""
        real, top = path.resolve(), self.path.resolve()
        if real.is_relative_to(top) and _RECORD.fullmatch(real.relative_to(top).as_posix()):
            raise DwpError(f"{path} is among the plan's records", remedy="give --out another file")

    def plan_digest(self) -> str:
        """The hash of the plan's markdown, which an approval records."""
        files = sorted(file for file in self.path.iterdir() if file.name.endswith(".md") and file.is_file())
        if not files:
            raise UnusablePlan(
                f"{self.path} has no markdown to approve", remedy="describe the plan in a README.md there"
            )
        return sha256_hex(b"".join(file.read_bytes() for file in files))

    def _why_no_contract(self) -> UnusablePlan:
        path = self.path / "manifest.json"
        manifest = read_json(path, limit=MAX_MANIFEST_BYTES) if path.exists() else None
        older = [schema_url("plan-manifest", number) for number in range(1, min(GENERATIONS))]
        if isinstance(manifest, dict) and manifest.get("schema") in older:
            return UnusablePlan(
                f"{self.path} is a plan of v5 or older, which has no contract or journal to prove work with",
                remedy="take it to v6 first: `dwp migrate --plan DIR preview`",
            )
        return UnusablePlan(
            f"{self.path} has no contract.json",
            remedy="materialize the plan with `dwp ledger --plan DIR materialize --contract FILE`",
        )


def _revision(file: Path) -> int:
    revision = read_document(file).get("revision")
    return revision if type(revision) is int else 0


def _stamp(file: Path) -> Hashable:
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return file.name, status.st_ino, status.st_size, status.st_ctime_ns
