"""The record layer: contracts, the journal, and the gated writer that alone appends to it."""
