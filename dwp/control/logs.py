"""The daemon's log: one JSON object a line, with no local variables and no secrets."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TextIO

import structlog
from structlog.typing import EventDict, WrappedLogger

from dwp_transports.runner.util.redaction import redact


def log_to(file: TextIO, *, quiet: bool = False) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,  # `dict_tracebacks` would show the locals
            partial(_redact, dict(os.environ)),
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING if quiet else logging.INFO),
        logger_factory=lambda: _Sink(file),
    )


def _redact(environ: Mapping[str, str], _: WrappedLogger, __: str, event: EventDict) -> EventDict:
    return {key: redact(value, environ) if isinstance(value, str) else value for key, value in event.items()}


class _Sink:
    """A full disk or a closed pipe costs the line, and not the daemon."""

    def __init__(self, file: TextIO) -> None:
        self._descriptor = file.fileno()

    def info(self, line: str) -> None:
        with suppress(OSError):
            os.write(self._descriptor, f"{line}\n".encode())

    warning = error = info
