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

# Git can fail on a worktree that another git has half made or half removed. The slow parts need no lock.
flock "$root/worktrees.lock" git -C "$root/repo" worktree add -q --detach --no-checkout "$root/$task" main
cd "$root/$task"
git reset -q --hard

echo "Do $task." | DWP_TASK=$task "$@" > "$root/$task.log" 2>&1
git add -A
git commit -q -m "Do $task" -m "DWP-Task: $task"

(
    flock 9
    git merge -q --no-edit main
    sh -c "$gate"
    merged=$(git rev-parse HEAD)
    git -C "$root/repo" merge -q --ff-only "$merged"
) 9> "$root/landing.lock"

cd "$root"
rm -rf "${root:?}/$task"
flock "$root/worktrees.lock" git -C "$root/repo" worktree remove "$root/$task"
