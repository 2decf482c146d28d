"""Plans that are made from task files, and one agent that plays every part in them."""

import json

# It keeps its signals in HOME, since a user on another machine cannot read the test's folders.
AGENT = """
name=${DWP_TASK#T-}; cat > /dev/null
echo "$DWP_DELEGATION" >> ~/$name.starts
await() { : > ~/$name.waits; until [ -e ~/$1 ]; do sleep 0.1; done; }
write() { echo $1 >> $name.txt; }
begin() { write committed; git add -A; git -c user.name=A -c user.email=a@example.invalid commit -qm Mine; }
echo '{"type":"step_finish","part":{"id":"'$DWP_DELEGATION'","cost":0.25,"reason":"stop","tokens":'\
'{"total":100,"input":80,"output":20,"reasoning":0,"cache":{"read":0,"write":0}}}}' > ~/$name.usage
finish() { write $1; echo '{"type":"text","part":{"text":"Done with '$name'"}}'; cat ~/$name.usage; }
[ -e ~/upgraded ] && { finish right; exit; }
case $name in
    rejected) finish wrong ;;
    costly) write half; cat ~/$name.usage; await never ;;
    ended-*) begin; await killed; finish right ;;
    running-*) begin; write uncommitted; await upgraded; finish right ;;
    careless-*) await upgraded; finish wrong ;;
    cancelled-*) write half; await never ;;
    *) finish right ;;
esac
"""
SETTINGS = {"agent": {"kind": "opencode"}, "commands": {"opencode": ["sh", "-c", AGENT]}}


def task_file(project, title, tasks, **budget):
    """Each task passes once `<name>.txt` says "right". `tasks` gives each name its further keys."""
    lines = ["version = 1", f'title = "{title}"', 'goal = "Every file is right."']
    lines += [f"budget.{key} = {amount}" for key, amount in budget.items()]
    for name, keys in tasks.items():
        usual = {"title": f"Do {name}", "instructions": "Take care.", "files": f"{name}.txt"}
        usual["check"] = f"grep right {name}.txt"
        lines += [f"[tasks.{name}]", *(f"{key} = {json.dumps(text)}" for key, text in (usual | keys).items())]
    file = project.signals / f"{title}.toml"
    file.write_text("\n".join(lines) + "\n")
    return file


def create(version, project, title, tasks, **budget):
    file = task_file(project, title, tasks, **budget)
    version.run(project, "dwpd", "create", file, "--yes", "--no-review")
    return max(project.repo.glob(".dwp/plans/PLAN_*"))


def keep_alerts(project):
    """Returns a function that reads the alerts so far."""
    file = project.signals / "alerts"
    file.touch()
    project.configure(notify=[["sh", "-c", 'cat >> "$0"', str(file)]])
    return lambda: [json.loads(line) for line in file.read_text().split("\n")[:-1]]
