"""Following a plan's pull requests in a test."""

from tests.support.tools import until

EACH = 'land = "pull-requests"'


def pull_of(project, hosted, name):
    """The task's latest pull request, once there is one."""
    until(lambda: [each for each in project.marks("pull: open http") if f": {name}-" in each])
    return [each for each in hosted.pulls() if f"/pull/{name}-" in each["branch"]][-1]


def vouched(hosted, number, *, after=None):
    """The head, once it is a new one that dwpd has passed."""

    def head():
        commit = hosted.pulls()[number - 1]["head"]
        return commit != after and hosted.statuses(commit).get("dwpd") == "success" and commit

    return until(head)


def says(project, name, words):
    """The status of a task, or with None of the plan, once its reason has these words."""

    def found():
        plan = project.ask("progress", plan=str(project.folder), tasks=True)
        it = next(each for each in plan["tasks"] if each["id"] == f"T-{name}") if name else plan
        return it if words in (it["reason"] or "") else None

    return until(found)


def on_main(project, name):
    project.git("fetch", "-q", "origin", "main")
    return project.git("show", f"FETCH_HEAD:{name}")
