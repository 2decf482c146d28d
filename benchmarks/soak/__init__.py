"""A long run with everything on, which looks for leaks."""
