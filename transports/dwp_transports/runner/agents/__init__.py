"""What dwpd knows of each agent's CLI, and the built-in launcher that starts one."""
