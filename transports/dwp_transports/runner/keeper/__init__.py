"""The process that owns one run from its start to its outcome, and outlives the runner."""
