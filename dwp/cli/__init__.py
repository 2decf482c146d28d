"""The `dwpd` and `dwp` commands: parse, call, print."""
