"""The actions on a whole plan. Each blocks, and returns what came of it."""

from dwp.cli.dwpd.selection import run_command
from dwp.cli.dwpd.sentences import add as adding
from dwp.cli.dwpd.steering import limits, runs
from dwp.cli.dwpd.web.actions.order import Order, Question
from dwp.plan.create.raise_limit import limit_named, new_amount, raise_limit
from dwp.supervisor.steering import add_task


def pause(order: Order) -> str:
    with order.connection.session() as session:
        session.ask("pause", plan=str(order.folder))
    return f"{order.folder.name} is paused. What is in flight finishes and lands."


def ask_resume(order: Order) -> Question:
    return Question(f"Resume {order.folder.name}?", "Agents are launched for its tasks again.", "Resume")


def resume(order: Order) -> str:
    return f"{order.folder.name} is resumed. {run(order)}"


def ask_run(order: Order) -> Question:
    text = "Whatever was refused or held back is tried again, and agents are launched for its tasks."
    return Question(f"Run {order.folder.name}?", text, "Run")


def run(order: Order) -> str:
    folder = order.folder
    with order.connection.session() as session:
        plan = session.ask("run", plan=str(folder))
        if session.is_served:
            text = f"The daemon goes on with {folder.name}."
        else:
            order.connection.keep_going(folder, drive=True)
            text = f"The plan goes on while `dwpd web` runs. After that: {run_command(folder)}"
    return _with_warnings(text, plan["warnings"])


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
    ledger, name = order.plan.ledger, order.values.limit
    amount = raise_limit(ledger, name, order.values.amount, **order.word)
    lines = [f"{name} is raised to {amount:,.15g}.", run(order), limits.reminder(ledger)]
    return "\n".join(filter(None, lines))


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
