"""The program that runs on every host: standard library only, Python 3.9 or later.

A request to start a run comes in through `rpc`, after `sync` has brought its commit. A `keeper` prepares a
`worktree`, watches the `run` while one of the `agents` works, and commits what the agent left.
"""
