"""What every group of `dwp` has in common."""

import typer


def new_group(summary: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=summary,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
