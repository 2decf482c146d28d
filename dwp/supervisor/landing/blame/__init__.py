"""Whose fault a failed check is: that of the work, the check, the branch or the machine."""
