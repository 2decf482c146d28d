"""The files that a run is lent, and those that it leaves."""
