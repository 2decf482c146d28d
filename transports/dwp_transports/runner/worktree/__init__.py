"""Checkouts for agents and gates: making them, setting them up, capturing their work, reusing them."""
