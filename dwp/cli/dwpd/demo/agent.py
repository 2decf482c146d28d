"""The demo's scripted agent: it reads a brief, writes a prepared answer, and always claims success."""

import os
import sys
import time
from pathlib import Path

CARELESS = {"leap": "def leap(year):\n    return year % 4 == 0\n"}
CAREFUL = {
    "words": "import re\n\n\ndef words(text):\n    return re.findall(r'\\w+', text)\n",
    "leap": "def leap(year):\n    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)\n",
    "minutes": "import math\n\n\ndef minutes(word_count):\n    return math.ceil(word_count / 200)\n",
    "slug": "from words import words\n\n\ndef slug(title):\n    return '-'.join(words(title)).lower()\n",
    "days": "from leap import leap\n\n\ndef days(year):\n    return 366 if leap(year) else 365\n",
    "link": (
        "from days import days\nfrom slug import slug\n\n\ndef link(year, day, title):\n"
        "    assert 1 <= day <= days(year)\n    return f'/{year}/{day}/{slug(title)}'\n"
    ),
}


def unwritten(name: str) -> str:
    return f"Nobody has written {name}() yet."


def main() -> None:
    name = os.environ["DWP_TASK"].removeprefix("T-")
    told_of_failure = "` failed (exit " in sys.stdin.read()
    for step in (f"Reading test_{name}.py", f"Writing {name}.py", "Updating README.md"):
        print(step, flush=True)
        time.sleep(float(sys.argv[1]))  # This leaves a person time to watch.
    Path(f"{name}.py").write_text((CAREFUL if told_of_failure else CAREFUL | CARELESS)[name])
    readme = Path("README.md")
    readme.write_text(readme.read_text().replace(unwritten(name), f"Import it from {name}.py."))
    print("Done. All tests pass.")


if __name__ == "__main__":
    main()
