"""The hosts, slots and accounts that all plans share."""
