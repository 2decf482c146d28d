"""The actions on a whole plan. Each blocks, and returns what came of it."""

from dwp.cli.dwpd.selection import run_command
from dwp.cli.dwpd.sentences import add as adding
from dwp.cli.dwpd.steering import limits, runs
from dwp.cli.dwpd.web.actions.order import Order, Question
from dwp.control import client
from dwp.errors import DwpError
from dwp.home import state_directory
from dwp.plan.create.raise_limit import limit_named, new_amount, raise_limit
from dwp.supervisor.steering import add_task


def pause(order: Order) -> str:
    with order.connection.session() as session:
        session.ask("pause", plan=str(order.folder))
    return f"{order.folder.name} is paused. What is in flight finishes and lands."


def ask_resume(order: Order) -> Question:
    return Question(f"Resume {order.folder.name}?", "Agents are launched for its tasks again.", "Resume")


def resume(order: Order) -> str:
    try:
        plan = client.ask(state_directory(), "resume", plan=str(order.folder)).result
    except client.NoDaemon as error:
        remedy = f"start `dwpd serve`, or go on with `{run_command(order.folder)}`"
        raise DwpError("no daemon is running", remedy=remedy) from error
    return _with_warnings(f"{order.folder.name} is resumed.", plan["warnings"])


def ask_cancel(order: Order) -> Question:
    text = "This ends all of its agents and pauses it. Their work is kept on their branches, and never lands."
    return Question(f"Cancel all runs of {order.folder.name}?", text, "Cancel all runs")


def cancel(order: Order) -> str:
    with order.connection.session() as session:
        return runs.cancel(session, order.folder, None).text


def ask_raise(order: Order) -> Question:
    if not order.values.limit:
        text = "With no amount, the plan gets as much again, on top of what it has used."
        return Question("Raise a budget", text, "Continue", fields="limit", is_last=False)
    row = limit_named(order.plan.state, order.values.limit)
    amount = new_amount(row, order.values.amount)
    text = f"{limits.preview(order.plan.folder, row.limit, amount)} The plan then goes on."
    return Question("Raise the budget?", text, "Raise", pinned={"amount": amount})


def raise_budget(order: Order) -> str:
    folder, ledger, name = order.folder, order.plan.ledger, order.values.limit
    amount = raise_limit(ledger, name, order.values.amount, **order.word)
    with order.connection.session() as session:
        session.ask("progress", plan=str(folder), tasks=False)
        if session.daemon and session.daemon["resident"]:
            session.ask("submit", plan=str(folder))
            then = f"The daemon goes on with {folder.name}."
        else:
            session.ask("run", plan=str(folder))
            order.connection.keep_going(folder, drive=True)
            then = f"The plan goes on while `dwpd web` runs. After that: {run_command(folder)}"
    return "\n".join(filter(None, [f"{name} is raised to {amount:,.15g}.", then, limits.reminder(ledger)]))


def ask_add(order: Order) -> Question:
    if not order.values.text:
        text = "You will see the task before it is added."
        return Question("Add a task", text, "Continue", fields="task", is_last=False)
    shown = add_task.prepare(order.plan, _new_task(order))
    details = _with_warnings(adding.preview(order.plan, shown).strip(), shown.warnings)
    text = "This amends the plan and its task file, and an agent is launched for the task."
    pinned = {"check": shown.draft.own_checks(shown.task)}  # The default may change meanwhile.
    return Question(f"Add {shown.task.id}?", text, "Add the task", details, pinned=pinned)


def add(order: Order) -> str:
    added = add_task.add(order.plan, _new_task(order), **order.word)
    return _with_warnings(adding.outcome(order.plan, added), added.warnings)


def _new_task(order: Order) -> add_task.NewTask:
    values = order.values
    return add_task.NewTask(values.text, check=values.check, after=values.after, files=values.files)


def _with_warnings(text: str, warnings: list[str]) -> str:
    return "\n".join([text, *(f"warning: {each}" for each in warnings)])
