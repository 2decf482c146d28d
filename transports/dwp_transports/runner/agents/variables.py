"""Which of a person's variables reach an agent unasked, and which secrets it would miss."""

from __future__ import annotations

from collections.abc import Collection

from ..util.redaction import SECRET_SUFFIXES
from .registry import CLIS, adapter_of

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
)
# Every agent gets those of every CLI, because a command of any name may wrap one.
_PLAIN = {
    *_PROXIES,
    *map(str.lower, _PROXIES),
    *CERTIFICATES,
    *(name for cli in CLIS.values() for name in cli.plain_variables),
}
# The first two describe the launch that dwpd itself was started in. The last passes only if it is `ask`.
_NOT_INHERITED = ("AGENTKIT_ACTIVE_ACCOUNT", "AGENTKIT_ACTIVE_PROFILE", "AGENTKIT_PERMISSIONS")


def is_plain(name: str) -> bool:
    if name.startswith("AGENTKIT_"):
        return name not in _NOT_INHERITED and not name.endswith(SECRET_SUFFIXES)
    return name in _PLAIN


def known_secrets() -> set[str]:
    return {name for cli in CLIS.values() for name in (*cli.login_variables, *cli.mistaken_keys)}


def withheld(kind: str, are_set: Collection[str], passed: Collection[str]) -> list[str]:
    """The secrets that this kind of agent could sign in with, and does not get."""
    return [name for name in adapter_of(kind).login_variables if name in are_set and name not in passed]


def about_mistaken_keys(kind: str, are_set: Collection[str], passed: Collection[str]) -> list[str]:
    """A sentence for each key that is set in place of the one that this kind of agent reads."""
    agent = adapter_of(kind)
    return [
        f"{kind} ignores {name}, unless a provider in its own settings names it."
        f" To sign in with a key, set {agent.login_variables[0]}"
        for name in agent.mistaken_keys
        # Whoever passes the other key on has a provider that reads it.
        if name in are_set and name not in passed and agent.login_variables[0] not in are_set
    ]
