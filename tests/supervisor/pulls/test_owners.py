"""What a task is told after the other side of a conflict was taken."""

from types import SimpleNamespace

from dwp.supervisor.git import Repository
from dwp.supervisor.landing.merging import shared_history
from dwp.supervisor.pulls import owners


def test_a_loss_is_found_under_later_commits_and_goes_to_the_task_that_made_the_change(project):
    def commit(message, **files):
        for name, text in files.items():
            (project.repo / name).write_text(text)
        project.git("add", *files)
        project.git("commit", "-qm", message)
        return project.git("rev-parse", "HEAD")

    repo = Repository(project.repo, 60)
    first = commit("A\n\nDWP-Delegation: a-1", a="ours\n")
    theirs = commit("By hand", a="improved\n", b="theirs\n")
    project.git("reset", "-q", "--hard", first)
    ours = commit("B\n\nDWP-Delegation: b-1", b="ours\n")
    merged, conflicts = shared_history.take_theirs(repo, ours, theirs, None)
    project.git("reset", "-q", "--hard", merged)
    tip = commit("C\n\nDWP-Delegation: c-1", b="later\n")
    # The second run of `a` changed nothing, so it landed as the commit of `b`.
    runs = {"a-1": first, "b-1": ours, "a-2": ours, "c-1": tip}
    landed = [SimpleNamespace(task=run[0], run=run, commit=each) for run, each in runs.items()]

    (merge,) = shared_history.one_sided_merges(repo, tip, since=first)
    ((task, piece),) = owners.losses(repo, merge, landed)
    assert (conflicts, task) == (["b"], "b")
    assert "+ours" in piece.text
    assert ours in piece.text
