"""`dwpd plan`: an agent drafts a task file, dwpd corrects it with that agent, and a person decides."""
