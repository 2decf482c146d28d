"""One plan while the supervisor has it open: its records, their writer, its budget and its branch."""
