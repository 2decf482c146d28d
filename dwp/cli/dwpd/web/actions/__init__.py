"""What the owner can do from the page."""
