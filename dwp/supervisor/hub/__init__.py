"""Plans that depend on other plans: an order between them, and a hub with its children."""
