"""A person who pastes the commands that status offers into a shell in another repository."""

import re

from dwp.cli.authority import CONSENT
from tests.support.terminal import Terminal
from tests.support.tools import until


class Paster:
    def __init__(self, project, elsewhere):
        self.project, self.elsewhere, self.pasted = project, elsewhere, set()

    def sees(self, kind, saying=""):
        """Wait until status offers this kind, and return the command."""
        pattern = re.sub(r"\\{\w+\\}", ".+", re.escape(kind.value))

        def offered():
            (plan,) = self.project.status()["plans"]
            for each in plan, *plan["tasks"]:
                for choice in each.get("choices", ()):
                    if saying in each["reason"] + choice["effect"] and re.fullmatch(
                        pattern, choice["command"]
                    ):
                        return choice["command"]
                if saying in (each["reason"] or ""):
                    for command in each["next"] or "", *re.findall("`(.+?)`", each["reason"] or ""):
                        if re.fullmatch(pattern, command):
                            return command
            return None

        return until(offered)

    def paste(self, kind, saying="", *, first=None, answer="y"):
        command = self.sees(kind, saying)
        assert not re.search(r"\b(YOU|WHO|FILE|DRAFT|WHY)\b", command)
        if first:
            first()
        with Terminal("sh", "-c", command, cwd=self.elsewhere.repo) as terminal:
            asks = CONSENT, f"[{answer}]"
            until(lambda: any(each in terminal.shown for each in asks) or terminal.process.poll() is not None)
            if CONSENT in terminal.shown:
                terminal.type(CONSENT)
            assert terminal.converse(lambda _: answer) == 0, f"{command}\n{terminal.shown}"
            self.pasted.add(kind)
            return terminal.shown

    def finishes(self, *landed):
        self.project.run()
        assert self.project.landed() == list(landed)
