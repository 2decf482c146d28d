"""The commands as the user types them: names, flags and help. Longer work is in the package above."""
