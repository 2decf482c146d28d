"""Where a forge's token comes from."""

import os
import re
from dataclasses import dataclass

import anyio

from dwp.errors import DwpError
from dwp_transports.runner.util import own_tokens

GH_TIMEOUT_S = 20


@dataclass(frozen=True)
class TokenSource:
    host: str
    variable: str | None  # Without one, the token is what `gh` keeps for the host.

    @property
    def remedy(self) -> str:
        if self.variable:
            return f"put a valid token in ${self.variable}, and start the daemon again"
        return f"run `gh auth login --hostname {self.host}`, or set forges.{self.host}.token_env"

    async def read(self) -> str:
        text = os.environ.get(self.variable, "") if self.variable else await self._ask_gh()
        if not (token := text.strip()):
            raise DwpError(f"there is no token for {self.host}", remedy=self.remedy)
        # The HTTP library's complaint about a bad header would quote the token.
        if not re.fullmatch(r"[!-~]+", token):
            raise DwpError(f"the token for {self.host} has a space or a stray character", remedy=self.remedy)
        if not self.variable:
            own_tokens.add_value(token)
        return token

    async def _ask_gh(self) -> str:
        try:
            with anyio.fail_after(GH_TIMEOUT_S):
                done = await anyio.run_process(["gh", "auth", "token", "--hostname", self.host], check=False)
        except OSError:  # It is not installed, or it hangs.
            return ""
        return "" if done.returncode else done.stdout.decode(errors="replace")
