"""What follows an attempt that did not land: another try, a pause, or a choice for a person."""
