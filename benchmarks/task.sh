#!/bin/sh
# One task, as a careful user would script it. A failure leaves the branch as it was, and keeps the worktree.
#
#     task.sh ROOT TASK GATE AGENT...
#
# ROOT holds the repository, `repo`. The agent runs in the worktree, ROOT/TASK.
set -eu
root=$1 task=$2 gate=$3
shift 3
trap 'echo "$task $?" >> "$root/ended"' EXIT

# As dwpd does, it syncs the work, the merge, the branch, and the checkout's index and changed files.
durable() { git -c core.fsync=objects,reference -c core.fsyncMethod=batch "$@"; }

# Git can fail on a worktree that another git has half made or half removed. The slow parts need no lock.
flock "$root/worktrees.lock" git -C "$root/repo" worktree add -q --detach --no-checkout "$root/$task" main
cd "$root/$task"
git reset -q --hard

echo "Do $task." | DWP_TASK=$task "$@" > "$root/$task.log" 2>&1
durable add -A
durable commit -q -m "Do $task" -m "DWP-Task: $task"

(
    flock 9
    durable merge -q --no-edit main
    sh -c "$gate"
    merged=$(git rev-parse HEAD)
    cd "$root/repo"
    git -c core.fsync=reference,index merge -q --ff-only "$merged"
    # Git syncs neither the files that it checks out, nor the names of the index and the branch.
    git diff -z --name-only --diff-filter=d ORIG_HEAD HEAD | xargs -0 sync -- .git .git/refs/heads
) 9> "$root/landing.lock"

cd "$root"
rm -rf "${root:?}/$task"
flock "$root/worktrees.lock" git -C "$root/repo" worktree remove "$root/$task"
