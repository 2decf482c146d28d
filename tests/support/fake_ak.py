"""A stand-in for the real `ak`, faults included. It shares no code with the built-in launcher.

It knows the kinds claude, codex and opencode, and finds their CLIs on PATH. Like the real one, it leaves PWD
alone, kills one process group only, exits 1 for a usage limit or a recovered reconnect, and passes the
prompt as a single argument. `install` puts it in a folder as `ak`; releases before 1.5.0 have no `tokens`
and no ask flags, those before 0.6.0 no `lease` and those before 0.5.0 no `pick`.

In `~/.local/state/agentkit/`, a test may write `headroom.json`, such as `{"codex@work": 40}`; an account that
is not there has no readable quota. `leases.json` maps such names to owners, and `calls` lists account calls.
"""

import argparse
import contextlib
import fcntl
import itertools
import json
import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

AUTONOMY = {
    "claude": ["--dangerously-skip-permissions"],
    "codex": ["--dangerously-bypass-approvals-and-sandbox"],
    "opencode": ["--auto"],
}
ASK = {"claude": ["--permission-mode", "default"], "codex": ["--sandbox", "workspace-write"], "opencode": []}
INTERACTIVE_ASK = ASK | {"codex": ["--ask-for-approval", "on-request"]}
LOGINS = {
    "claude": ("CLAUDE_CONFIG_DIR", ".credentials.json", ["ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"]),
    "codex": ("CODEX_HOME", "auth.json", ["OPENAI_API_KEY"]),
}
TOKEN_KEYS = {
    "input": ["input_tokens"],
    "output": ["output_tokens"],
    "cache_read": ["cache_read_input_tokens", "cached_input_tokens"],
    "cache_write": ["cache_creation_input_tokens", "cache_write_input_tokens"],
    "total": [],
}


def install(folder, release="1.5.2"):
    """Write `folder/ak`, a shell script that execs Python as the real one does."""
    folder.mkdir(parents=True, exist_ok=True)
    ak = folder / "ak"
    ak.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", "-S", __file__, release])} "$@"\n')
    ak.chmod(0o755)
    return ak


class DidNotStart(Exception):
    """Its arguments are the exit status and the message."""


def require(condition, status, message):
    if not condition:
        raise DidNotStart(status, message)


def read_options(arguments):
    require(arguments, 2, "run needs a kind")
    options = {"kind": arguments.pop(0), "@": os.environ.get("AGENTKIT_PROFILE", "@default")}
    if arguments and arguments[0].startswith("@"):
        options["@"] = arguments.pop(0)
    while arguments and arguments[0] != "--":
        name = arguments.pop(0)
        takes_value = name in ("--cwd", "--timeout", "--output-format")
        require(takes_value or name in ("--ask", "--auto", "--trust-cwd"), 2, f"unknown option {name}")
        require(arguments or not takes_value, 2, f"{name} needs a value")
        options[name] = arguments.pop(0) if takes_value else True
    require(arguments, 2, "-- must come before the prompt")
    options["prompt"] = (
        os.fsdecode(sys.stdin.buffer.read()) if arguments[1:] == ["-"] else " ".join(arguments[1:])
    )
    return options


def check(options):
    require(options["kind"] in AUTONOMY, 2, f"unknown kind {options['kind']}")
    require(options["prompt"].lstrip()[:1] not in ("", "-"), 2, "the prompt is blank or starts with -")
    require(not {"--ask", "--auto"} <= options.keys(), 2, "--ask and --auto exclude each other")
    require(options.get("--output-format", "text") in ("text", "json"), 2, "bad --output-format")
    require(Path(options.get("--cwd", ".")).is_dir(), 2, "--cwd is not a directory")
    require(re.fullmatch(r"@(?!\.)[\w.-]{1,32}", options["@"], re.ASCII), 2, "bad profile name")
    require(os.environ.get("AGENTKIT_PERMISSIONS", "auto") in ("auto", "ask"), 2, "bad AGENTKIT_PERMISSIONS")
    try:
        timeout = float(options.get("--timeout", 0))
    except ValueError:
        timeout = -1
    require(math.isfinite(timeout) and timeout >= 0, 2, "bad --timeout")


def logged_in(kind, env):
    if kind not in LOGINS:
        return None
    variable, credentials, keys = LOGINS[kind]
    return Path(env.get(variable, Path.home() / f".{kind}"), credentials).exists() or any(map(env.get, keys))


def child_environment(kind, profile, ask):
    env = dict(os.environ, AGENTKIT_ACTIVE_ACCOUNT=f"{kind}/{profile}", AGENTKIT_PERMISSIONS="ask")
    if not ask:
        del env["AGENTKIT_PERMISSIONS"]
    if profile not in ("@default", "@1"):
        home = Path.home() / ".local/share/agentkit/profiles" / kind / profile[1:]
        require(home.is_dir(), 3, f"{kind} profile {profile} does not exist")
        env["AGENTKIT_ACTIVE_PROFILE"] = profile
        if kind in LOGINS:
            env[LOGINS[kind][0]] = str(home)
        else:
            env |= {f"XDG_{n}_HOME": str(home / n.lower()) for n in ("CONFIG", "DATA", "STATE", "CACHE")}
    require(shutil.which(kind), 3, f"{kind} is not installed")
    require(logged_in(kind, env) is not False, 3, f"{kind} is not logged in")
    return env


def kill_group(child, number):
    with contextlib.suppress(OSError):
        os.killpg(child.pid, number)


def execute(argv, cwd, env, timeout, capture):
    """Give the CLI's exit status, its stdout, and 4 or 5 if it was cut short."""
    cancels, chunks, cut = [], [], None
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: cancels.append(number))
    try:
        stdout = subprocess.PIPE if capture else None
        child = subprocess.Popen(
            argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=stdout, start_new_session=True
        )
    except OSError as error:
        raise DidNotStart(3, f"{argv[0]} failed to start: {error.strerror}") from error

    def copy():
        while capture and (chunk := os.read(child.stdout.fileno(), 65536)):
            chunks.append(chunk)
            sys.stderr.buffer.write(chunk)
            sys.stderr.buffer.flush()

    copier = threading.Thread(target=copy, daemon=True)
    copier.start()
    deadline = time.monotonic() + (timeout or math.inf)
    while child.poll() is None and not cut:
        time.sleep(0.01)
        cut = 5 if cancels else 4 if time.monotonic() > deadline else None
    if cut:
        kill_group(child, signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(3)
    kill_group(child, signal.SIGKILL)
    copier.join(5)
    return child.wait(), b"".join(chunks), cut


def summarise(kind, stdout):
    """Give the result text, whether an error was reported, and the usage."""
    objects = []
    for line in stdout.split("\n"):
        with contextlib.suppress(ValueError):
            objects.append(json.loads(line))
    objects = [o for o in objects if isinstance(o, dict)]
    types = {o.get("type") for o in objects}
    usage = [o["usage"] for o in objects if o.get("type") in ("result", "turn.completed") and "usage" in o]
    if kind == "claude":
        results = [o for o in objects if isinstance(o.get("result"), str)]
        texts = [o["result"] for o in results]
        errored = any(o.get("is_error") or o.get("subtype", "success") != "success" for o in results[-1:])
    elif kind == "codex":
        items = [o["item"] for o in objects if o.get("type") == "item.completed"]
        texts = [item["text"] for item in items if item["type"] == "agent_message"]
        errored = bool(types & {"error", "turn.failed"})
    else:
        texts = [o["part"]["text"] for o in objects if o.get("type") == "text"]
        errored = "error" in types
    return texts[-1] if texts else stdout.strip(), errored, usage[-1] if usage else {}


def start(options, envelope, modern):
    check(options)
    kind, prompt, cwd = options["kind"], options["prompt"], str(Path(options.get("--cwd", ".")).absolute())
    envelope |= {"kind": kind, "cwd": cwd, "profile": options["@"].lower()}
    ask = "--ask" in options or os.environ.get("AGENTKIT_PERMISSIONS") == "ask"
    posture = AUTONOMY[kind] if not ask else ASK[kind] if modern else []
    argv = {
        "claude": ["claude", "-p", prompt, "--output-format", "json", *posture],
        "codex": ["codex", "exec", "--json", "-C", cwd, *posture, prompt],
        "opencode": ["opencode", "run", "--format", "json", *posture, prompt],
    }[kind]
    env = child_environment(kind, envelope["profile"], ask)
    require("\0" not in prompt, 70, "internal error: embedded null byte")
    capture = options.get("--output-format") == "json"
    status, stdout, cut = execute(argv, cwd, env, float(options.get("--timeout", 0)), capture)
    text, errored, usage = summarise(kind, stdout[-(8 << 20) :].decode(errors="replace"))
    envelope |= {"exit": cut or int(errored or status != 0), "cli_exit": status, "result_text": text[:65536]}
    envelope["truncated"] = len(text) > 65536 or len(stdout) > 8 << 20
    if modern:
        envelope["tokens"] = {
            name: next((usage[key] for key in keys if key in usage), None)
            for name, keys in TOKEN_KEYS.items()
        }


def run(arguments, release):
    began = time.monotonic()
    wants_json = ("--output-format", "json") in itertools.pairwise(arguments)
    envelope = {"interface": 1, "kind": None, "profile": "@default", "cwd": None}
    envelope |= {"result_text": "", "cli_exit": None, "truncated": False}
    try:
        start(read_options(arguments), envelope, modern=is_modern(release))
    except DidNotStart as refusal:
        envelope["exit"], envelope["error"] = refusal.args
        print("ak:", envelope["error"], file=sys.stderr)
    if wants_json:
        print(json.dumps(envelope | {"duration_s": round(time.monotonic() - began, 3)}))
    return envelope["exit"]


def trust_cwd(kind, env):
    """Like the real one, this edits the profile's configuration."""
    if kind == "codex":
        config = Path(env.get("CODEX_HOME", Path.home() / ".codex"), "config.toml")
        config.parent.mkdir(exist_ok=True)
        with config.open("a+") as file:
            file.seek(0)
            if (table := f"[projects.{json.dumps(str(Path.cwd()), ensure_ascii=False)}]") not in file.read():
                file.write(f'\n{table}\ntrust_level = "trusted"\n')
    elif kind == "claude":
        config = Path(env.get("CLAUDE_CONFIG_DIR", Path.home()), ".claude.json")
        settings = json.loads(config.read_text()) if config.exists() else {}
        settings.setdefault("projects", {}).setdefault(str(Path.cwd()), {})["hasTrustDialogAccepted"] = True
        config.write_text(json.dumps(settings))


def interact(kind, arguments, release):
    """Become the CLI, which gets everything from the first argument that is not ours."""
    profile = arguments.pop(0).lower() if arguments and arguments[0].startswith("@") else "@default"
    flags, model = [], []
    while arguments:
        if arguments[0] == "--model" and since(release, 1, 3):
            model, arguments = arguments[:2], arguments[2:]
        elif arguments[0] in ("--ask", "--auto", "--trust-cwd"):
            flags.append(arguments.pop(0))
        else:
            break
    rest = arguments[1:] if arguments[:1] == ["--"] else arguments
    ask = "--ask" in flags or os.environ.get("AGENTKIT_PERMISSIONS") == "ask"
    try:
        require(not {"--ask", "--auto"} <= set(flags), 2, "--ask and --auto exclude each other")
        require(not (ask and loosens(kind, rest)), 2, "that argument loosens permissions")
        require(not (model and "--model" in rest), 2, "the model is given twice")
        env = child_environment(kind, profile, ask)
    except DidNotStart as refusal:
        print("ak:", refusal.args[1], file=sys.stderr)
        sys.exit(refusal.args[0])
    if "--trust-cwd" in flags:
        trust_cwd(kind, env)
    posture = AUTONOMY[kind] if not ask else INTERACTIVE_ASK[kind] if is_modern(release) else []
    os.execvpe(kind, [kind, *posture, *model, *rest], env)


def loosens(kind, arguments):
    allowed = {
        "--permission-mode": ("default", "manual", "plan"),
        "--sandbox": ("read-only", "workspace-write"),
    }
    modes = (value in allowed[name] for name, value in itertools.pairwise(arguments) if name in allowed)
    return not all(modes) or not {*AUTONOMY[kind], "--ask-for-approval"}.isdisjoint(arguments)


def is_modern(release):
    return since(release, 1, 5)


def since(release, *version):
    return tuple(map(int, release.split("."))) >= version


def state_file(name):
    folder = Path.home() / ".local/state/agentkit"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name


def read_state(name):
    return json.loads(state_file(name).read_text()) if state_file(name).exists() else {}


def accounts(kind):
    named = (Path.home() / ".local/share/agentkit/profiles" / kind).glob("*")
    return ["@default", *sorted(f"@{path.name}" for path in named)]


def pick(arguments):
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=AUTONOMY)
    parser.add_argument("--count", type=int, choices=range(1, 17), default=1)
    parser.add_argument("--exclude", action="append", default=[])
    parser.add_argument("--allow-unknown", action="store_true")
    parser.add_argument("--json", action="store_true", required=True)
    asked, candidates = parser.parse_args(arguments), []
    for profile in accounts(asked.kind):
        free = read_state("headroom.json").get(asked.kind + profile)
        eligible = profile not in asked.exclude and (asked.allow_unknown if free is None else free > 0)
        facts = {
            "status": "unsupported" if free is None else "ok",
            "eligible": eligible,
            "headroom_pct": free,
        }
        candidates.append({"cli": asked.kind, "profile": profile, **facts})
    ranked = sorted(candidates, key=lambda each: -(each["headroom_pct"] or 0))
    chosen = [each for each in ranked if each["eligible"]][: asked.count]
    print(json.dumps({"schema": "pick-v1", "interface": 1, "chosen": chosen, "candidates": candidates}))
    return 0 if chosen else 1


def lease(arguments):
    releasing = arguments[:1] == ["release"]
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=AUTONOMY)
    parser.add_argument("profile")
    parser.add_argument("--owner", required=True)
    parser.add_argument("--ttl", default="4h")
    asked = parser.parse_args(arguments[releasing:])
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9:._@/-]{0,79}", asked.owner):
        parser.error("bad owner")
    if (profile := asked.profile.lower()) not in accounts(asked.kind):
        return 3
    leases = read_state("leases.json")
    owners = set(leases.pop(asked.kind + profile, []))
    if asked.owner not in owners and (releasing or (owners and asked.kind == "codex")):
        return 1
    if owners := owners - {asked.owner} if releasing else owners | {asked.owner}:
        leases[asked.kind + profile] = sorted(owners)
    state_file("leases.json").write_text(json.dumps(leases))
    return 0


def account_call(command, arguments):
    with state_file("calls").open("a") as calls:
        fcntl.flock(calls, fcntl.LOCK_EX)
        print(command.__name__, *arguments, file=calls)
        return command(arguments)


def doctor(release):
    profiles = Path.home() / ".local/share/agentkit/profiles"
    return {
        "interface": 1,
        "version": release,
        "os": "macos" if sys.platform == "darwin" else "linux",
        "kinds": {
            kind: {
                "installed": bool(shutil.which(kind)),
                "version": None,
                "logged_in": logged_in(kind, os.environ),
            }
            for kind in AUTONOMY
        },
        "profiles": {kind: sorted(path.name for path in (profiles / kind).glob("*")) for kind in AUTONOMY},
        "keys": [],
        "permissions": os.environ.get("AGENTKIT_PERMISSIONS", "auto"),
        "aliases": {"classic": False, "custom": []},
        "herdr_hooks": {},
    }


if __name__ == "__main__":
    match sys.argv[1:]:
        case [release, "run", *arguments]:
            sys.exit(run(arguments, release))
        case [release, "doctor", "--json"]:
            print(json.dumps(doctor(release)))
        case [release, "pick", *arguments] if since(release, 0, 5):
            sys.exit(account_call(pick, arguments))
        case [release, "lease", *arguments] if since(release, 0, 6):
            sys.exit(account_call(lease, arguments))
        case [release, "--version"]:
            print(f"agentkit {release} (interface 1)")
        case [release, kind, *arguments] if kind in AUTONOMY:
            interact(kind, arguments, release)
        case _:
            print("ak: unknown command", file=sys.stderr)
            sys.exit(2)
