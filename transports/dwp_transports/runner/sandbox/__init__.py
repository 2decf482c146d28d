"""Running a run's commands under bubblewrap, where they see only what the run needs."""
