"""What the journal says of each attempt and task, and what must follow. Nothing here does any I/O."""
