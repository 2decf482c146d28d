"""The files of a plan's folder, and how each is read and written safely."""
