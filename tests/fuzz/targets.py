"""Each parser, with good input to start from. A target raises only if its parser is at fault."""

import inspect
import io
import json
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from dwp.cli.dwpd.web.diffs import patch
from dwp.control import messages as requests
from dwp.errors import DwpError
from dwp.plan import limits
from dwp.plan.outcomes import closure_report
from dwp.record import notes
from dwp.record.files import journal
from dwp.record.files.snapshot import snapshot
from dwp.record.format.encoding import compact
from dwp.record.runs import Run
from dwp.record.state import PlanState
from dwp.supervisor.runs.reading import read_steps
from dwp_transports import runs
from dwp_transports.errors import HostError
from dwp_transports.headless.verdict import classify
from dwp_transports.hosts import answers
from dwp_transports.runner.agents.acp import client as acp
from dwp_transports.runner.agents.adapter import Turn
from dwp_transports.runner.agents.launcher import read_answer
from dwp_transports.runner.agents.registry import FORMATS
from dwp_transports.runner.agents.sessions import SessionSearch, any_string_of
from dwp_transports.runner.agents.usage import Count
from dwp_transports.runner.herdr import inbox, messages
from dwp_transports.runner.util import frames
from dwp_transports.runner.util.json_lines import event_in
from dwp_transports.runner.util.redaction import redactor
from tests.fuzz import seeds

_REDACT = redactor({"MY_TOKEN": "dummy\nvalue"})
_TYPED = any_string_of("type")
_ANSWERS = runs.Outcome, runs.Pulse, runs.RunStatus, answers.Pulses, answers.Focused, answers.PlanChanges
_NOTE_READERS = {
    each: inspect.signature(each).parameters for name, each in vars(notes).items() if name.startswith("read_")
}
_OF_A_RUN = [name for name, each in vars(Run).items() if isinstance(each, property)]


def runner_frames(data):
    """`data` is tried as a stream, and as the header of a frame in one."""
    for stream in map(io.BytesIO, (data, frames.PREFIX.pack(b"DWP", frames.VERSION, len(data), 0) + data)):
        with suppress(frames.BadFrame):
            while frame := frames.read(stream):
                for shape in _ANSWERS:
                    with suppress(HostError):
                        _use(runs.parse_report("far", shape, frame.header))


def _use(answer):
    compact(answer.model_dump(exclude={"final_events"}))
    if isinstance(answer, runs.Outcome):
        verdict = classify(answer, read_only=False)
        (verdict.detail + verdict.answer).encode()


def journal_lines(data):
    try:
        events, _ = journal._scan(io.BytesIO(data), Path("journal"), journal._Position(), seeds.CONTRACT)
    except DwpError as error:
        assert str(error).encode().startswith(b"journal, line ")
        return
    state = PlanState(seeds.CONTRACT, events)
    compact([snapshot(state), closure_report(state)])
    compact([row.as_json() for row in limits.report(state, limits.Meters(["meter_spend"]))])
    for run in state.runs.values():
        for name in _OF_A_RUN:
            getattr(run, name)
        runs.Usage.model_validate(run.used or {})
    for task in seeds.CONTRACT.task_by_id:
        assert all(isinstance(message.file, str) for message in state.messages_of(task))
    for event in events:
        if note := event.get("note"):
            _read_note(event, note)


def _read_note(event, note):
    for read, parameters in _NOTE_READERS.items():
        read(*(event if name == "event" else note for name in parameters))
    compact(notes.read_held(note).until)


def agent_events(data):
    events = [event for line in data.split(b"\n") if (event := event_in(line, _TYPED))]
    for adapter in FORMATS:
        count = Count()
        for event in events:
            adapter.count_usage(event, count)
            if result := adapter.result(event):
                result.message.encode()
                compact(adapter.reset_time(event, after=1.8e9, utc_offset_s=0))
        runs.Usage.model_validate(count.usage)
        assert isinstance(read_answer(adapter, data.decode(errors="replace"))[0], str)
    for step in read_steps(data, "codex", _REDACT):
        (step.text + step.detail + step.call).encode()
    if b"jsonrpc" in data:
        acp_turn(data)


def acp_turn(data):
    agent = SimpleNamespace(stdin=io.BytesIO(), stdout=io.BytesIO(data))
    with (
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.TextIOWrapper(io.BytesIO())),
        suppress(acp.Failure),
    ):
        acp.Client(agent, Turn("prompt", model="m")).take_turn()


def session_files(data):
    """`data` is tried as Claude Code's session, and as Codex's files of a thread and of its sub-agent."""
    rollouts = (f".codex/sessions/2020/01/01/rollout-0-{each}" for each in (seeds.THREAD, seeds.SUB_THREAD))
    with TemporaryDirectory() as home:
        for name in ".claude/projects/-w/session", *rollouts:
            (file := Path(home, f"{name}.jsonl")).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data + b"\n")
        search = SessionSearch("/w", 0, True, {"HOME": home}, "default", seeds.THREAD, tell=json.dumps)
        for adapter in FORMATS:
            adapter.session_files(search, count := Count()).read()
            runs.Usage.model_validate(count.usage)


def peer_messages(data):
    pastes, typed, cut = inbox.Pastes(), inbox.OPEN + data + inbox.CLOSE, len(data) // 2
    for pasted in pastes.add(typed[:cut]) + pastes.add(typed[cut:]):
        text = pasted.decode(errors="surrogateescape")
        message = messages.classify(text, {})
        (message.reason + message.body).encode()
        assert (message.reply_to is not None) == (message.rule == messages.REPLY_RULE)
        messages.refusal(text, {})


def patches(data):
    files = patch.files_in(data.decode(errors="surrogateescape"))
    shown = [line for part in patch.parts_of(files) for section in part for line in section.lines]
    assert shown == [line for file in files for line in file.lines]
    assert all(len(line.text) <= patch.LONGEST_ROW and f"{line.old}{line.new}" for line in shown)


def socket_requests(data):
    with suppress(DwpError):
        request = requests.parse(data)
        compact(request.model_dump())
        io.BytesIO().seek(getattr(request, "offset", 0))


TARGETS = {
    "frames": (runner_frames, seeds.FRAMES),
    "journal": (journal_lines, seeds.JOURNALS),
    "agents": (agent_events, seeds.AGENTS),
    "sessions": (session_files, seeds.SESSIONS),
    "peers": (peer_messages, seeds.PEERS),
    "patches": (patches, seeds.PATCHES),
    "requests": (socket_requests, seeds.REQUESTS),
}
