"""A scripted agent for a pane: interactive_agent.py [--dialog QUESTION] SCRIPT

It shows the dialog, if any, until a key is pressed. Then it takes one pasted ask, has `herdr-peers check`
judge it, and runs the shell text SCRIPT, with the brief on stdin: the file that the ask names, or else the
ask's body. The script has the variables ASK, ASKER, ASK_ID and PANE, and these functions:

    reply TEXT        herdr-peers reply; `-` reads stdin
    dialog QUESTION   look blocked until a key is pressed
    quit              end the agent, which otherwise stays idle and shows whatever else it is sent

Herdr sees the dialog where it takes the pane for `codex` or `claude`; `pi` has no blocked state.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import tty
from pathlib import Path

FUNCTIONS = r"""
reply() { herdr-peers reply "$ASKER" "$ASK_ID" "$1" --pane "$PANE"; }
dialog() {
    printf '\033[2J\033[H%s\nDo you want to proceed?\n1. Yes\n2. No\nEsc to cancel\n' "$1" >&"$TERMINAL"
    dd bs=1 count=1 <&"$TERMINAL" >/dev/null 2>&1
    printf '\033[2J\033[H' >&"$TERMINAL"
}
quit() { kill "$PPID"; exit; }
"""


def shell(script, brief="", **variables):
    with tempfile.TemporaryFile() as stdin:
        stdin.write(brief.encode())
        stdin.seek(0)
        terminal = os.dup(0)
        env = {**os.environ, **variables, "TERMINAL": str(terminal)}
        subprocess.run(["sh", "-c", FUNCTIONS + script], stdin=stdin, env=env, pass_fds=[terminal])
        os.close(terminal)


def read():
    return os.read(0, 65536) or sys.exit()


def read_paste():
    """Like a real agent, this acts only on the Enter that follows the paste."""
    typed = b""
    while not (paste := re.search(rb"(?s)\x1b\[200~(.*?)\x1b\[201~\r", typed)):
        typed += read()
    return paste[1].decode()


def brief_in(ask):
    """What a model would find: the task, without dwpd's opening line and its steps for replying."""
    body = ask.partition("\n\n[herdr-peers] ")[0].removeprefix("A task from dwpd.\n\n")
    task = body.rsplit("\n\nYou are in the Herdr pane ", 1)[0]
    named = re.fullmatch(r".* file:\n(/.*)", task)
    return Path(named[1]).read_bytes().decode() if named else task


def main(words):
    print("\x1b[?2004h", end="", flush=True)  # Once the terminal is raw, the ask may come at any time.
    tty.setraw(0)
    subprocess.run(["stty", "opost"], check=True)
    if words[0] == "--dialog":
        shell('dialog "$QUESTION"', QUESTION=words[1])
        words = words[2:]
    print("scripted agent ready", flush=True)
    ask = read_paste()
    named = re.findall(r"--pane (\w+:\w+)", ask)
    pane = named[-1] if named else os.environ["HERDR_PANE_ID"]
    check = ["herdr-peers", "check", "--json", "--pane", pane]
    verdict = json.loads(subprocess.run(check, input=ask.encode(), stdout=subprocess.PIPE, check=True).stdout)
    shell(words[0], brief_in(ask), ASK=ask, ASKER=verdict["from"], ASK_ID=verdict["id"], PANE=pane)
    print("scripted agent idle", flush=True)
    while True:
        print("unasked input:", read(), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
