"""`dwpd mcp`: tools with which a person's own agent acts as the parent. Only `server` imports the SDK."""
