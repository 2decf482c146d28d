"""A program named `codex` that runs a project's agent scripts, and keeps conversations as Codex does."""

import os
import shlex

# The script's output is the answer, and $HEARD is a file with every prompt of its conversation.
PROGRAM = r"""#!/bin/sh
[ "$1" = exec ] || exit 0
for prompt; do [ "$previous" != resume ] || thread=$prompt; previous=$prompt; done
: "${thread:=$(cat /proc/sys/kernel/random/uuid)}"
mkdir -p ~/.codex/sessions/2000/01/01
: >> ~/.codex/sessions/2000/01/01/rollout-of-$thread.jsonl
export THREAD=$thread HEARD=~/.codex/$thread.heard
printf '%s\n' "$prompt" >> "$HEARD"
printf '{"type": "thread.started", "thread_id": "%s"}\n' $thread
answer=$(printf %s "$prompt" | sh AGENT) || exit
printf '{"type": "item.completed", "item": {"type": "agent_message", "text": "%s"}}\n' "$answer"
printf '{"type": "turn.completed", "usage": {"input_tokens": %d, "output_tokens": 0}}\n' $(wc -c < "$HEARD")
"""


def use_scripted_codex(project):
    (project.config.parents[1] / ".codex").mkdir(exist_ok=True)
    (program := project.signals.parent / "programs/codex").parent.mkdir()
    program.write_text(PROGRAM.replace("AGENT", shlex.quote(os.fspath(project.signals / "agent.sh"))))
    program.chmod(0o755)
    project.settings["hosts"]["local"]["path"] = [str(program.parent)]
    project.configure(agent={"kind": "codex"}, commands={})
