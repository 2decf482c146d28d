"""The program that runs on every host: standard library only, Python 3.9 or later."""
