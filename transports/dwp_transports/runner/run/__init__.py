"""One run on a host: its directory, its launcher, its log, its usage and its limits."""
