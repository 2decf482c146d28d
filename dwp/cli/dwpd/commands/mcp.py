"""The command that serves a person's own agent."""

import typer

from dwp.cli.dwpd.extras import require_extra

app = typer.Typer()


@app.command()
def mcp() -> None:
    """Give your own Claude Code or Codex tools to draft, run and steer plans.

    This is an MCP server on standard input and output, which the agent starts. Register it with
    `claude mcp add dwpd -- dwpd mcp` or `codex mcp add dwpd -- dwpd mcp`. Codex also needs `required = true`
    and your keys' names in `env_vars`, both in ~/.codex/config.toml.
    """
    require_extra("mcp", needed_by="`dwpd mcp`")
    from dwp.cli.dwpd.mcp.server import serve

    serve()
