"""Runs on a host, as `python3 -c`: unpacks a runner from standard input into the folder that it is given."""

import base64
import json
import os
import shutil
import sys
import tempfile
import zlib
from pathlib import Path


def install(folder: Path, files: dict[str, str]) -> None:
    """The folder appears whole or not at all, even if another controller is installing it too."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    staged = Path(tempfile.mkdtemp(prefix=".new-", dir=folder.parent))
    try:
        for name, text in files.items():
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            with (staged / name).open("wb") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
        if folder.exists() and not (folder / "__main__.py").exists():
            shutil.rmtree(folder)  # What a cleaner of old files left.
        staged.rename(folder)
    except OSError:
        shutil.rmtree(staged, ignore_errors=True)
        if not (folder / "__main__.py").exists():
            raise


if __name__ == "__main__":
    try:
        install(Path(sys.argv[1]), json.loads(zlib.decompress(base64.b64decode(sys.stdin.buffer.read()))))
    except OSError as error:
        sys.exit(str(error))
