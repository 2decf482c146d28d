"""What a planning agent is told, and how its answer becomes a task file. Nothing here runs anything."""
