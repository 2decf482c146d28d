"""Starts the runner from a folder of any name and place: `python3 -I -S FOLDER/__main__.py`."""

import importlib
import sys
import types
from pathlib import Path

if __name__ == "__main__":
    package = sys.modules["dwp_runner"] = types.ModuleType("dwp_runner")
    package.__path__ = [str(Path(__file__).resolve().parent)]
    importlib.import_module("dwp_runner.server").main()
