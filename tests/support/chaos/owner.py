"""The owner of a plan, who reviews its work, talks to its agents and follows dwpd's advice."""

import json
import shlex
from collections import defaultdict

from tests.support.tools import run


class Owner:
    def __init__(self, project, chance, names):
        self._project, self._chance, self._names = project, chance, names
        self.words = defaultdict(list)  # By task, the messages that dwpd accepted.
        self.approved = set()  # The runs whose change was approved.
        self._said = 0

    def act(self):
        """Do one thing, and return its name if dwpd took it."""
        if waiting := self._waiting():
            review = self._chance.choice(waiting)
            if self._chance.random() < 0.6:
                return self._approve(review) and "approve"
            return self._say(review["task"].removeprefix("T-")) and "send back"
        if self._said >= len(self._names):  # Each message opens a task again, and the plan must end.
            return None
        begun = [name for name in self._names if self._project.starts(name)]
        return self._say(self._chance.choice(begun or self._names)) and "say"

    def follow_advice(self):
        """Whatever waits must say why, and what waits for a person must give a command."""
        for each in self._project.tasks().values():
            assert each["state"] == "completed" or each["reason"], each
            if each["state"] == "needs_parent":
                assert each["next"], each
                if each["next"].startswith(("dwpd recheck", "dwpd retry")):
                    run(*shlex.split(each["next"]), cwd=self._project.repo)
        for review in self._waiting():
            self._approve(review)

    def _waiting(self):
        return json.loads(self._project.dwpd("review", "--json").stdout)["reviews"]

    def _approve(self, review):
        self.approved.add(review["run"])
        flags = "--change", review["change"], "--human-note", self._project.folder / "README.md"
        return self._project.dwpd("approve", review["task"], *flags, expect=None).returncode in (0, 3)

    def _say(self, name):
        self._said += 1
        word = f"word-{self._said}"
        if was_taken := self._project.dwpd("say", name, f"Add {word}.", expect=None).returncode == 0:
            self.words[name].append(word)
        return was_taken
