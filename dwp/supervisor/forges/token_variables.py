"""Which variables hold a forge's token, and so must not be handed on."""

from dwp.supervisor.settings import Settings

# `gh auth token` prints any of these before it looks for a stored login.
_OF_GH = ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")


def token_variables(settings: Settings, *, opens_pull_requests: bool = False) -> list[str]:
    named = {forge.token_env for forge in settings.forges.values() if forge.token_env}
    return sorted(named.union(_OF_GH if opens_pull_requests else ()))
