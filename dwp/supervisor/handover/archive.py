"""The handover file: a zip of a manifest, the plan's folder, a git pack and LFS objects. All of it blocks."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal

from pydantic import BaseModel, Field, ValidationError

from dwp.errors import DwpError
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp_transports.hosts import lfs_objects, quarantine
from dwp_transports.runner.util.durable import sync_files
from dwp_transports.runner.util.git import Git
from dwp_transports.runs import CommitId

MAX_BYTES = 16 << 30
MAX_ENTRIES = 200_000
MAX_MANIFEST_BYTES = 16 << 20
_MANIFEST, _PACK, _PLAN, _LFS = "handover.json", "commits.pack", "plan/", "lfs/"


class Manifest(BaseModel, strict=True):
    version: Literal[1]
    plan: str = Field(pattern=r"^[^./\x00-\x1f\x7f-\x9f][^/\x00-\x1f\x7f-\x9f]{0,199}$")
    branch: str = Field(min_length=1, max_length=1000)
    tip: CommitId
    refs: dict[str, CommitId]
    checkpoints: list[str]
    """The refs that hold a running agent's work so far, which its later work replaces."""


def ref_folders(plan_name: str) -> tuple[str, str]:
    return f"refs/heads/dwp/{plan_name}/", f"refs/dwp/candidates/{plan_name}/"


def write(plan: PlanContext, out: Path) -> None:
    """The file appears whole or not at all, and only its owner may read it."""
    git = quarantine.open_repository(plan.repo.path)
    listing = git("for-each-ref", "--format=%(refname) %(objectname)", *ref_folders(plan.state.contract.plan))
    refs = dict(line.split() for line in listing.splitlines())
    running = (f"{ref_folders(plan.state.contract.plan)[0]}{run}" for run in plan.state.open_runs)
    manifest = Manifest(
        version=1,
        plan=plan.folder.name,
        branch=plan.branch,
        tip=plan.tip(),
        refs=refs,
        checkpoints=[
            ref for ref in running if quarantine.tip_of(git, ref.removeprefix("refs/heads/")).is_checkpoint
        ],
    )
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".dwpd-handover-") as scratch:
        draft = Path(scratch, "draft")
        draft.touch(mode=0o600)
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as file:
            file.writestr(_MANIFEST, manifest.model_dump_json())
            for path in _plan_files(plan.folder.path):
                file.write(path, _PLAN + path.relative_to(plan.folder.path).as_posix())
            _add_commits(file, git, {manifest.tip, *refs.values()}, Path(scratch))
            _check_size(file)
        sync_files([draft])
        draft.replace(out)
    sync_files([out])


def _plan_files(folder: Path) -> Iterator[Path]:
    """Hidden files are locks, paths of this machine or secrets, and a link may lead to anything."""
    for path in sorted(folder.iterdir()):
        if not (path.name.startswith(".") or path.is_symlink()):
            yield from _plan_files(path) if path.is_dir() else [path] if path.is_file() else []


def _add_commits(file: zipfile.ZipFile, git: Git, commits: set[str], scratch: Path) -> None:
    """What a remote has is left out, since the other controller can fetch that."""
    published = git("for-each-ref", "--format=^%(objectname)", "refs/remotes/").split()
    revisions = "".join(f"{each}\n" for each in [*commits, *published])
    with (scratch / "pack").open("wb") as pack:
        git("pack-objects", "--revs", "--quiet", "--stdout", stdin=revisions, stdout=pack)
    file.write(scratch / "pack", _PACK, zipfile.ZIP_STORED)
    for oid, path in lfs_objects.needed_by(git, commits).items():
        file.write(path, _LFS + oid, zipfile.ZIP_STORED)


def _check_size(file: zipfile.ZipFile) -> None:
    entries = file.infolist()
    if len(entries) > MAX_ENTRIES or sum(each.file_size for each in entries) > MAX_BYTES:
        raise DwpError(f"a handover file may hold at most {MAX_ENTRIES} files and {MAX_BYTES >> 30} GiB")


class Archive:
    """Nothing in it is trusted."""

    def __init__(self, file: zipfile.ZipFile) -> None:
        _check_size(file)
        if file.getinfo(_MANIFEST).file_size > MAX_MANIFEST_BYTES:
            raise ValueError("its manifest is too large")
        self._file = file
        self.manifest = Manifest.model_validate_json(file.read(_MANIFEST))

    def unpack_plan(self, folder: Path) -> None:
        """It makes only plain files and folders, and only inside `folder`."""
        written = []
        for entry in self._file.infolist():
            if entry.filename.startswith(_PLAN):
                parts = entry.filename.removeprefix(_PLAN).split("/")
                if any(not part or part.startswith(".") for part in parts):
                    raise ValueError(f"it names the file {entry.filename!r:.200}")
                written.append(path := folder.joinpath(*parts))
                path.parent.mkdir(parents=True, exist_ok=True)
                with self._file.open(entry) as source, path.open("xb") as target:
                    shutil.copyfileobj(source, target)
                if entry.external_attr >> 16 & 0o100:
                    path.chmod(path.stat().st_mode | 0o100)
        sync_files(written)

    def unpack_commits(self, git: Git) -> None:
        with self._copy_of(_PACK, git) as pack:
            git("index-pack", "--stdin", "--strict", stdin=pack)
        for name in self._file.namelist():
            if name.startswith(_LFS):
                with self._copy_of(name, git) as content:
                    lfs_objects.add(git, name.removeprefix(_LFS), content)

    @contextmanager
    def _copy_of(self, name: str, git: Git) -> Iterator[IO[bytes]]:
        with self._file.open(name) as source, tempfile.TemporaryFile(dir=git.common_dir()) as copy:
            shutil.copyfileobj(source, copy)
            copy.flush()
            copy.seek(0)
            yield copy


@contextmanager
def opened(path: Path) -> Iterator[Archive]:
    remedy = "copy it again, or make another with `dwpd handover`"
    if not path.is_file():
        raise DwpError(f"there is no file {path}", remedy="to take over a plan's folder, add --force")
    try:
        with zipfile.ZipFile(path) as file:
            yield Archive(file)
    except ValidationError as error:
        field = error.errors()[0]["loc"][:1]
        if field == ("version",):
            raise DwpError(f"{path} is of a version that this dwpd lacks", remedy="upgrade dwpd") from error
        raise DwpError(f"{path} has an invalid manifest", remedy=remedy) from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        KeyError,
        ValueError,
        EOFError,
        RuntimeError,
    ) as error:
        raise DwpError(f"{path} is not a sound handover file: {error}", remedy=remedy) from error
