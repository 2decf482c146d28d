"""What the daemon does for `dwpd plan`: it runs the planner's turns, and tries the checks of a draft."""
