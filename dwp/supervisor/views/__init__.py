"""What `status`, `report` and `run --dry-run` show."""
