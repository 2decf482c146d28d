"""A private network for a sandbox: a loopback of its own, and a proxy as the only way out."""
