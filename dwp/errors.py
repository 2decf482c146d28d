"""The root of every error that is shown to a person. The transports' errors share it."""

from dwp_transports.errors import DwpError as DwpError
