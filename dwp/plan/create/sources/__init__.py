"""Tasks that are listed somewhere other than in a task file: in a checklist, or on a forge."""
