"""Hosts that a cluster provides while there is work for them."""
