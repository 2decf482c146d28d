"""The shapes and bytes of contracts and events."""
