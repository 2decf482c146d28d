"""Moving a running plan from one controller to another."""
