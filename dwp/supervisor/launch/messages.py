"""What a run is told of a person's messages. Everything here blocks."""

from collections.abc import Sequence

from dwp.errors import DwpError
from dwp.record.runs import Message
from dwp.record.vocabulary import Mark
from dwp.supervisor.open_plan.plan_context import PlanContext
from dwp.supervisor.state import attempts

# This leaves half of a brief for the rest.
MAX_MESSAGE_BYTES = 64_000


def text_of(plan: PlanContext, message: Message) -> str:
    try:
        return (plan.folder.path / message.file).read_bytes().decode(errors="replace")
    except FileNotFoundError as error:
        raise DwpError(f"the message in {message.file} is missing", remedy="write that file again") from error


def for_a_new_conversation(plan: PlanContext, task: str) -> str:
    """It knows none of them, so it gets all that no work on the branch has answered."""
    state = plan.state
    landed = (run.launch["seq"] for run in state.runs_of(task) if Mark.LANDED in run.marks)
    answered = max([*landed, attempts.done_by_hand_seq(state, task)])
    return since(plan, task, answered if answered > state.undone_seq(task) else 0)


def since(plan: PlanContext, task: str, seq: int) -> str:
    """The messages after `seq`, oldest first. If they are too long together, the oldest are left out."""
    texts = [text_of(plan, each) for each in plan.state.messages_of(task) if each.seq > seq]
    if not texts:
        return ""
    left_out = 0
    while size_of(texts[left_out:]) > MAX_MESSAGE_BYTES and texts[left_out + 1 :]:
        left_out += 1
    lead = "The person who runs this plan says this to you. Where messages differ, the last one holds."
    if left_out:
        lead += f" {left_out} earlier messages are left out."
    return "\n\n".join([lead, *(f"### Message\n\n{text}" for text in texts[left_out:])])


def size_of(texts: Sequence[str]) -> int:
    return sum(len(f"\n\n### Message\n\n{text}".encode()) for text in texts)
