"""A person who uses git at random while a plan runs, and notices if anything of theirs is touched."""

from tests.support.tools import run, until


class Person:
    """Their own files are in mine/. Any of their commands may fail, as when dwpd holds a lock."""

    def __init__(self, project, chance):
        self._project, self._chance = project, chance
        self._made = 0
        self._has_stashed = False
        project.commit("notes", "one\n")
        self._first_commits = int(project.git("rev-list", "--count", "main"))
        self._left = self._files()
        self._first_settings = self._settings()

    def act(self):
        """Do one thing, and return its name."""
        self.assert_untouched()
        kinds = ["commit", "commit", "amend", "rebase", "reset", "switch", "stash", "gc"]
        kind = self._chance.choice(kinds) if self._is_on_main() else "switch"
        getattr(self, f"_{kind}")()
        self._left = self._files()
        return kind

    def assert_untouched(self):
        assert self._files() == self._left, "the person's files on main are not as they left them"
        assert self._settings() == self._first_settings
        for branch in self._project.git("for-each-ref", "--format=%(refname)", "refs/heads/side").split():
            moves = self._project.git("reflog", "show", "--format=%gs", branch).splitlines()
            assert all(move.startswith("branch: Created") for move in moves), f"{branch} was moved"

    def finish(self):
        """Go back to main and take the stash, which must both be possible with nothing left over."""
        self._project.git("switch", "-q", "main")
        if self._has_stashed:
            self._project.git("stash", "pop", "-q")
            assert (self._project.repo / "notes").read_text() == "two\n"
            self._project.git("checkout", "notes")
        assert self._project.git("status", "--porcelain") == ""

    def _git(self, *arguments):
        return run("git", *arguments, cwd=self._project.repo).returncode == 0

    def _insist(self, *arguments):
        """For clearing up after a command that got the index's lock, which no killed daemon can then hold."""
        until(lambda: self._git(*arguments))

    def _files(self):
        return self._project.git("ls-tree", "-r", "main", "mine", "notes")

    def _settings(self):
        folder = self._project.repo / ".git"
        return {file: file.read_bytes() for file in (folder / "config", *folder.glob("hooks/*"))}

    def _is_on_main(self):
        return self._project.git("branch", "--show-current") == "main"

    def _depth(self):
        """How many commits lie above those that the test began with."""
        return int(self._project.git("rev-list", "--count", "main")) - self._first_commits

    def _commit(self, *options):
        self._made += 1
        (path := self._project.repo / f"mine/{self._made}").parent.mkdir(exist_ok=True)
        path.write_text("mine\n")
        if not self._git("add", "mine"):
            path.unlink()
        elif not self._git("commit", "-qm", f"Mine {self._made}", *options):
            self._insist("rm", "-qf", "--cached", "--ignore-unmatch", path)
            path.unlink()

    def _amend(self):
        if self._depth():
            self._commit("--amend")

    def _rebase(self):
        if self._depth() >= 2 and not self._git("rebase", "-qf", "HEAD~2"):
            for _ in range(200):
                if not (self._project.repo / ".git/rebase-merge").exists() or self._git("rebase", "--abort"):
                    break

    def _reset(self):
        if self._depth():
            self._git("reset", "-q", "--hard", "HEAD~1")

    def _switch(self):
        self._made += 1
        self._git("switch", "-q", *(["-c", f"side/{self._made}"] if self._is_on_main() else ["main"]))

    def _stash(self):
        if not self._has_stashed:
            (self._project.repo / "notes").write_text("two\n")
            self._git("stash", "-q")
            self._has_stashed = bool(self._project.git("stash", "list"))
        elif self._git("stash", "pop", "-q"):
            self._has_stashed = False
        (self._project.repo / "notes").write_text("one\n")
        if self._project.git("diff", "--cached", "--name-only", "--", "notes"):
            self._insist("checkout", "-q", "HEAD", "--", "notes")

    def _gc(self):
        self._git("gc", "-q", "--prune=now")
