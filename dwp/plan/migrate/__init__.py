"""Taking a v5 plan to v6: preview, migrate, roll back."""
