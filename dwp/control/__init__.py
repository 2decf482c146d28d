"""The daemon's socket: its messages, its server and its client."""
