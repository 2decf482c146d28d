"""The actions on one task. Each blocks, and returns what came of it."""

from dwp.cli.dwpd.selection import how_to_go_on
from dwp.cli.dwpd.steering import corrections, runs
from dwp.cli.dwpd.web.actions.order import Order, Question
from dwp.control.session import Session
from dwp.errors import DwpError
from dwp.supervisor.operations import own_delegation
from dwp.supervisor.review import approval
from dwp.supervisor.state import attempts
from dwp.supervisor.steering.undo.steps import check_undoable


def ask_say(order: Order) -> Question:
    text = (
        "An agent at work is interrupted, and goes on with your message. Work that waits or has landed"
        " goes back to its agent, which takes another run."
    )
    return Question(f"Tell the agent of {order.task}", text, "Send", fields="message")


def say(order: Order) -> str:
    text = "\n\n".join(filter(None, [order.values.text, order.values.comments]))
    with order.connection.session() as session:
        said = corrections.deliver(session, order.folder, order.task, text)
    return corrections.with_next_step(order.folder, said).text


def ask_send_back(order: Order) -> Question:
    approval.run_to_approve(order.plan.ledger, order.task, order.values.change)
    text = "Its agent gets this as one message, and takes another run. No retry is spent."
    return Question(f"Send {order.task} back", text, "Send back", order.values.comments, fields="message")


def send_back(order: Order) -> str:
    approval.run_to_approve(order.plan.ledger, order.task, order.values.change)
    return say(order)


def ask_approve(order: Order) -> Question:
    approval.run_to_approve(order.plan.ledger, order.task, order.values.change)
    text = f"This lets the change {order.values.change} land, and is recorded as your decision."
    if order.values.comments:
        text += " These comments are discarded, and not sent:"
    return Question(f"Approve {order.task}?", text, "Approve", order.values.comments)


def approve(order: Order) -> str:
    run = approval.approve(order.plan.ledger, order.task, order.values.change, **order.word)
    with order.connection.session() as session:
        then = _land(order, session, run.id)
    return f"{order.task} is approved. If it cannot land, the overview says why.{then}"


def recheck(order: Order) -> str:
    with order.connection.session() as session:
        run = session.ask("recheck", plan=str(order.folder), task=order.task)
        return (
            f"{order.task} is being checked again, and lands if it passes.{_land(order, session, run['id'])}"
        )


def _land(order: Order, session: Session, run_id: str) -> str:
    """Set the landing going without waiting for it, and say how to go on if no daemon has the plan."""
    order.connection.keep_until_settled(order.folder, run_id)
    session.ask("progress", plan=str(order.folder), tasks=False)
    return "" if session.is_served else f"\n{how_to_go_on(order.folder)}"


def ask_retry(order: Order) -> Question:
    text = "An agent tries the task again. That counts against the plan's budget and its caps on retries."
    return Question(f"Retry {order.task}?", text, "Retry")


def retry(order: Order) -> str:
    with order.connection.session() as session:
        return runs.retry(session, order.folder, order.task).text


def ask_cancel(order: Order) -> Question:
    if (run := attempts.latest(order.plan.state, order.task)) is None:
        raise DwpError(f"no agent has worked on {order.task} yet")
    text = f"This ends {run.id} and all its processes. Its work is kept on its branch, and never lands."
    return Question(f"Cancel {order.task}?", text, "Cancel the run", pinned={"run": run.id})


def cancel(order: Order) -> str:
    run = own_delegation(order.plan, order.values.run)  # With no run named, the daemon would cancel all.
    with order.connection.session() as session:
        return runs.cancel(session, order.folder, run.id).text


def ask_undo(order: Order) -> Question:
    check_undoable(order.plan.state, order.task)
    text = (
        f"A revert of its work lands on {order.plan.branch} if it passes the checks, and the task is open"
        " again. Tasks that built on it are not undone."
    )
    return Question(f"Undo {order.task}?", text, "Undo")


def undo(order: Order) -> str:
    with order.connection.session() as session:
        outcome, text = corrections.revert(session, order.plan.folder, order.task, marker=order.marker)
    if not outcome["undone"]:
        raise DwpError(text)
    return text
