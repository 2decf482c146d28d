"""A host's own repositories, one for each of the controller's, and the packs on their way in and out."""

from __future__ import annotations

import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from ..run.directory import RequestRefused, RunDir, make_root
from ..sandbox import confined_call
from ..sandbox.worktree_guard import guard_of
from ..util import own_refs
from ..util.frames import Frame
from ..util.git import Git
from ..util.json_lines import Json
from ..util.locks import folder_lock
from ..worktree.capture import checked_commit
from ..worktree.live_diff import commit_so_far
from . import hand_in, lfs, packs

_KEY = re.compile(r"[0-9a-f]{16}")
_BASES = "refs/dwp/bases"
_IDENTITY = {"user.name": "dwpd", "user.email": "dwpd@localhost"}


class Replicas:
    """Each public method but `path_of` and `has` answers the request of its name."""

    def __init__(self, root: Path) -> None:
        self._root = root
        # Files with no name, so a link that is cut leaves nothing behind.
        self._packs: dict[str, IO[bytes]] = {}

    def path_of(self, key: str) -> Path:
        if not _KEY.fullmatch(key):
            raise RequestRefused(f"{key[:80]!r} does not name a repository")
        return self._root / "repositories" / key

    def has(self, key: str, commit: str) -> bool:
        return self._open(key).commit_at(commit) is not None

    def list_bases(self, header: Json, _: bytes) -> Frame:
        make_root(self._root)
        with folder_lock(self._root / "repositories"):
            if not (path := self.path_of(header["repository"])).exists():
                self._create(path, header["object_format"], header["shallow"])
        bases = self._open(header["repository"])("for-each-ref", "--format=%(objectname)", _BASES)
        return Frame({"bases": bases.split()})

    def put_base(self, header: Json, chunk: bytes) -> Frame:
        if not self._receive(header, chunk):
            return Frame({})
        repo, base = self._open(header["repository"]), header["base"]
        with self._packs.pop(header["pack"]) as pack:
            packs.add_objects(repo, pack)
        repo("rev-list", "--quiet", "--objects", base, "--not", f"--glob={_BASES}")
        # A ref says that its commit is whole. Naming it by one digit keeps at most 16, with no pruning.
        ref = f"{_BASES}/{base[0]}"
        with folder_lock(repo.cwd) as lock:
            own_refs.unlock(repo.cwd / ".git", ref)
            repo("update-ref", ref, base, hold=[lock])
        return Frame({})

    def lacking_lfs(self, header: Json, _: bytes) -> Frame:
        return Frame({"lacking": list(lfs.Store(self._open(header["repository"])).lacking(header["sizes"]))})

    def put_lfs(self, header: Json, chunk: bytes) -> Frame:
        if self._receive(header, chunk):
            with self._packs.pop(header["pack"]) as content:
                try:
                    lfs.Store(self._open(header["repository"])).add(header["oid"], content)
                except lfs.Damaged as error:
                    raise RequestRefused(f"{error}; fetch it again in the plan's checkout") from error
        return Frame({})

    def open_lfs(self, header: Json, _: bytes) -> Frame:
        """Offer an object of a run's repository, to be read and dropped like a pack."""
        store = lfs.Store(Git(Path(RunDir.of(self._root, header["run"]).request()["repo"])))
        if not (path := store.path_of(header["oid"])).is_file():
            return Frame({"size": None})
        self._packs[header["pack"]] = path.open("rb")
        return Frame({"size": path.stat().st_size})

    def snapshot(self, header: Json, _: bytes) -> Frame:
        run = RunDir.of(self._root, header["run"])
        request, git_dir = run.request(), (run.read("worktree") or {}).get("git_dir")
        if git_dir is None or run.read("outcome"):
            return Frame({"commit": None})
        repo = Git(Path(request["repo"]), guard=guard_of(request, is_live=True))
        commit = confined_call.call(
            commit_so_far,
            repo.within(Path(request["worktree"])),
            Path(git_dir),
            self._root / "staging",
            base=request["base"],
            branch=request["branch"],
            message=request["message"],
            previous=next(iter(packs.present(repo, header["known"])), None),
        )
        if commit:
            hand_in.copy_objects(repo, Path(git_dir), checked_commit(commit), base=request["base"])
        return Frame({"commit": commit})

    def pack_work(self, header: Json, _: bytes) -> Frame:
        request = RunDir.of(self._root, header["run"]).request()
        repo, pack = Git(Path(request["repo"])), self._new_pack()
        known = [request["base"], *packs.present(repo, header["known"])]
        packs.write(repo, pack, header["commit"], known=known)
        offer = {"size": packs.size(pack), "base": request["base"], "read_only": request["read_only"]}
        offer["has_lfs"] = lfs.Store(repo).folder.is_dir()
        if offer["size"] > header["inline"]:
            self._packs[header["pack"]] = pack
            return Frame(offer)
        with pack:
            return Frame(offer, packs.read_chunk(pack, 0))

    def read_pack(self, header: Json, _: bytes) -> Frame:
        return Frame({}, packs.read_chunk(self._packs[header["pack"]], header["offset"]))

    def drop_pack(self, header: Json, _: bytes) -> Frame:
        with suppress(KeyError):
            self._packs.pop(header["pack"]).close()
        return Frame({})

    def note_retrieved(self, header: Json, _: bytes) -> Frame:
        RunDir.of(self._root, header["run"]).write("retrieved", {"commit": header["commit"]})
        return Frame({})

    def _receive(self, header: Json, chunk: bytes) -> bool:
        """Whether this chunk was the last."""
        if header["offset"] == 0:
            self._packs[header["pack"]] = self._new_pack()
        packs.write_chunk(self._packs[header["pack"]], header["offset"], chunk)
        return bool(header["offset"] + len(chunk) >= header["size"])

    def _open(self, key: str) -> Git:
        # Named outright, or git would look further up if the repository were damaged.
        return Git(self.path_of(key), {"GIT_DIR": ".git"})

    def _new_pack(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=self._root / "staging")

    def _create(self, path: Path, object_format: str, shallow: str) -> None:
        draft = self._root / "staging" / os.urandom(16).hex()
        draft.mkdir()
        repo = Git(draft, {"GIT_DEFAULT_HASH": object_format})
        repo("init", "--quiet", "--template=")
        if shallow:
            (draft / ".git/shallow").write_text(shallow, "ascii")
        for name, fallback in _IDENTITY.items():
            if not repo.attempt("config", name):
                repo("config", name, fallback)
        draft.rename(path)
