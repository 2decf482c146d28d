"""Deep Work Plans and their supervision."""
