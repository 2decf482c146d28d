"""What the ledger allows and refuses, one file for each kind of record."""
