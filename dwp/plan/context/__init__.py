"""What an agent needs to know to work on one task."""
