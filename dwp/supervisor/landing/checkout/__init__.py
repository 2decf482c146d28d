"""Moving a branch together with the checkout that a person may be working in."""
