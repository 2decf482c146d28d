"""What drawing a page needs: the status, who is looking, and the addresses of plans and tasks."""

import hashlib
import os
import secrets
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import ClassVar
from urllib.parse import quote

from starlette.requests import Request

from dwp.cli.dwpd.selection import all_plans
from dwp.cli.dwpd.web.rendering import render
from dwp.control.wire import Json
from dwp.errors import DwpError

_NO_SUCH_PLAN = "there is no such plan any more"


@dataclass(frozen=True)
class Visit:
    request: Request
    status: Json
    version: ClassVar[str] = secrets.token_hex()
    """It marks the place for the drawing's digest, which is known only once the page is drawn."""

    @property
    def is_owner(self) -> bool:
        return bool(self.request.state.is_owner)

    @property
    def root(self) -> str:
        return str(self.request.state.root)

    def url(self, folder: str | Path, task: str | None = None) -> str:
        return f"{self.root}/plans/{key_of(folder)}" + (f"/tasks/{quote(task, safe='')}" if task else "")

    def status_of_its_plan(self) -> Json:
        """The status document of the plan that the address names, and of no other."""
        key = self.request.path_params["plan"]
        if plans := [each for each in self.status["plans"] if key_of(each["folder"]) == key]:
            runs = [each for each in self.status["delegations"] if each["folder"] == plans[0]["folder"]]
            return self.status | {"plans": plans, "delegations": runs}
        raise DwpError(_NO_SUCH_PLAN)

    def render(self, template: str, **values: object) -> str:
        return render(template, visit=self, **values)


@cache
def key_of(folder: str | Path) -> str:
    """A plan's name in an address. No path is ever taken from a request."""
    return hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]


def folder_of(key: str) -> Path:
    for folder in all_plans():
        if key_of(folder) == key:
            return folder
    raise DwpError(_NO_SUCH_PLAN)
