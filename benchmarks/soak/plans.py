"""The soak's plans, their agent, and what must be true of them in the end."""

import json
import subprocess
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.support.person import Person
from tests.support.task_files import entry
from tests.support.tools import GitCommands, make_repo

WIDTH = 4  # tasks of one plan that may run at once

# A task's name says what befalls its first run. Both hosts see MARKS, where `mkdir` tells which run that is.
CODEX = r"""#!/bin/sh
[ "$1" = exec ] || exit 0
for word; do [ "$previous" != resume ] || thread=$word; previous=$word; done
: "${thread:=$(cat /proc/sys/kernel/random/uuid)}"
sessions=${CODEX_HOME:-$HOME/.codex}/sessions/2000/01/01
mkdir -p "$sessions" && : >> "$sessions/rollout-of-$thread.jsonl"
NAME=${DWP_TASK#T-} WORK=right ANSWER=Done.
echo "$DWP_DELEGATION" >> MARKS/starts
echo '{"type":"thread.started","thread_id":"'$thread'"}'
echo '{"type":"turn.started"}'
case $DWP_DELEGATION in
*-review-*) WORK= ANSWER='VERDICT: pass'
    if mkdir MARKS/$NAME 2> /dev/null; then ANSWER='Look again.\nVERDICT: changes'; fi ;;
*-limit-*) if mkdir MARKS/$NAME 2> /dev/null; then
    echo half > $NAME.txt
    echo '{"type":"turn.failed","error":{"message":"You'\''ve hit your usage limit. Try again later."}}'
    exit 1
fi ;;
*-wrong-*) if mkdir MARKS/$NAME 2> /dev/null; then WORK=wrong; fi ;;
esac
if [ "$WORK" ]; then
    echo $WORK > $NAME.txt
    sed -i '/^[<=>]\{7\}/d' CHANGELOG.md  # It conflicts once the person drops a landing.
    echo "- $DWP_DELEGATION" >> CHANGELOG.md
fi
printf '{"type":"item.completed","item":{"id":"item_0","type":"agent_message","text":"%s"}}\n' "$ANSWER"
echo '{"type":"turn.completed","usage":{"input_tokens":900,"cached_input_tokens":0,"output_tokens":100}}'
"""


class Checkout(GitCommands):
    """A repository, and the person who uses git in it."""

    def __init__(self, path, chance):
        self.repo = make_repo(path, {"CHANGELOG.md": "# Changes\n"})
        self.person = Person(self, chance)

    def dwpd(self, *arguments, check=True):
        return subprocess.run(["dwpd", *arguments], cwd=self.repo, check=check, capture_output=True).stdout


class Plan(NamedTuple):
    checkout: Checkout
    folder: Path
    names: list[str]

    def events(self):
        return list(map(json.loads, (self.folder / "journal.ndjson").read_text().splitlines()))

    def faults(self):
        trailers = self.checkout.git("log", "--format=%(trailers:key=DWP-Task,valueonly)", "main")
        landed = Counter(trailers.split())
        for name in self.names:
            file = self.checkout.repo / f"{name}.txt"
            if (times := landed[f"T-{name}"]) > 1:  # The person may have reworded its commit.
                yield f"{name} landed {times} times"
            elif not file.exists() or file.read_text() != "right\n":
                yield f"the right work of {name} is not on the branch"
        runs = [each for each in self.events() if each["type"] == "delegation"]
        launched = Counter(each["delegation_id"] for each in runs if each["state"] == "launched")
        ended = Counter(each["delegation_id"] for each in runs if each["state"] != "launched")
        if launched != ended or set(launched.values()) - {1}:
            yield f"{self.folder}: not every delegation was launched once and ended once"


def submit_plan(checkout, number, options, chance):
    """Its tasks name no files, and all add to the changelog."""
    shares = {"-limit": options.limits, "-wrong": options.wrong, "-reviewed": options.reviews}
    suffixes = chance.choices([*shares, ""], [*shares.values(), 1 - sum(shares.values())], k=options.tasks)
    names = [f"p{number}-n{at}{suffix}" for at, suffix in enumerate(suffixes)]
    tasks = [
        entry(
            name,
            files=None,
            after=[names[at - WIDTH]] if at >= WIDTH else None,
            review=["agent"] if name.endswith("-reviewed") else None,
        )
        for at, name in enumerate(names)
    ]
    file = checkout.repo.with_name(f"soak_plan_{number}.toml")
    file.write_text("\n".join(['branch = "main"', *tasks]))
    made = json.loads(checkout.dwpd("create", file, "--json", "--yes", "--no-review"))
    checkout.dwpd("submit", folder := checkout.repo / made["folder"])
    return Plan(checkout, folder, names)
