"""The Agent Client Protocol: a client that takes one turn, and the adapter that reads its events."""
