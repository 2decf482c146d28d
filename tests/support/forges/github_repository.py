"""One repository of the stand-in for GitHub: real git, and the REST operations that dwpd and the tests use.

An operation returns its status and the fields that matter.
As on GitHub, an administrator can merge past the rules.
"""

import itertools
import os
import subprocess

ROUTES = []
_HOOK = """#!/bin/sh
while read -r old new ref; do
    [ ! -e "protected/$ref" ] || { echo "GH006: Protected branch update failed for $ref." >&2; exit 1; }
done
"""
_IDS = itertools.count(1)


def route(method, path):
    def register(operation):
        ROUTES.append((method, "/repos/{owner}/{repo}" + path, operation))
        return operation

    return register


def refusal(status, message):
    return status, {"message": message, "documentation_url": ""}


class Repository:
    def __init__(self, path, name, url, roles):
        self.path, self.name, self.url, self.roles = path, name, url, roles
        self.pulls, self.issues, self.statuses, self.check_runs = {}, {}, {}, {}
        self.protections = {}  # By branch: its `statuses`, `approvals` and whether it is `strict`.
        self.rulesets = {}  # By branch: rules, as GitHub lists them.
        self.settings = {f"allow_{each}": True for each in ("merge_commit", "squash_merge", "rebase_merge")}
        path.mkdir(parents=True)
        self.git("init", "-q", "--bare", "-b", "main", "--template=")
        self.git("config", "http.receivepack", "true")
        (path / "hooks").mkdir()
        (path / "hooks/pre-receive").write_text(_HOOK)
        (path / "hooks/pre-receive").chmod(0o755)

    def git(self, *arguments, check=True):
        """Its output, or None if it fails."""
        identity = ("-c", "user.name=GitHub", "-c", "user.email=noreply@github.test")
        done = subprocess.run(
            ["git", *identity, *arguments],
            cwd=self.path,
            env={"PATH": os.environ["PATH"]},
            capture_output=True,
            text=True,
        )
        assert not (check and done.returncode), done.stderr
        return None if done.returncode else done.stdout.strip()

    def tip(self, branch):
        return self.git("rev-parse", "-q", "--verify", f"refs/heads/{branch}", check=False)

    def protect(self, branch, *, statuses=(), approvals=0, strict=False):
        self.protections[branch] = {"statuses": list(statuses), "approvals": approvals, "strict": strict}
        mark = self.path / "protected/refs/heads" / branch
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()

    def may_write(self, user):
        return self.roles.get(user) in ("admin", "write")

    @route("GET", "")
    def about(self, user):
        rights = {"admin": self.roles[user] == "admin", "push": self.may_write(user), "pull": True}
        return 200, {"full_name": self.name, "default_branch": "main", "permissions": rights, **self.settings}

    @route("GET", "/collaborators/{username}/permission")
    def permission(self, user, username):
        return 200, {"permission": self.roles.get(username, "none")}

    @route("GET", "/branches/{branch}")
    def branch(self, user, branch):
        if not self.tip(branch):
            return refusal(404, "Branch not found")
        statuses = {"contexts": self.protections.get(branch, {}).get("statuses", [])}
        return 200, {
            "name": branch,
            "protected": branch in self.protections or branch in self.rulesets,
            "protection": {"enabled": branch in self.protections, "required_status_checks": statuses},
        }

    @route("GET", "/branches/{branch}/protection")
    def protection(self, user, branch):
        if self.roles[user] != "admin" or branch not in self.protections:
            return refusal(404, "Not Found")
        approvals = {"required_approving_review_count": self.protections[branch]["approvals"]}
        return 200, {"required_pull_request_reviews": approvals}

    @route("GET", "/rules/branches/{branch}")
    def rules(self, user, branch):
        return 200, self.rulesets.get(branch, [])

    @route("GET", "/pulls")
    def list_pulls(self, user, state="open", head=None, base=None, sort="created", direction="desc"):
        owner = self.name.partition("/")[0]
        return 200, [
            self._summary(pull)
            for pull in sorted(
                self.pulls.values(), key=lambda each: each["number"], reverse=direction == "desc"
            )
            if state in ("all", pull["state"]) and base in (None, pull["base"])
            if ":" not in (head or "") or head == f"{owner}:{pull['branch']}"  # A bare name is ignored.
        ]

    @route("POST", "/pulls")
    def open(self, user, head, base, title, body="", draft=False):
        if not self.may_write(user):
            return refusal(403, "Resource not accessible by personal access token")
        if (
            not (self.tip(head) and self.tip(base))
            or self.git("rev-list", "--count", f"{base}..{head}") == "0"
        ):
            return refusal(422, "Validation Failed")
        if any((p["branch"], p["base"], p["state"]) == (head, base, "open") for p in self.pulls.values()):
            return refusal(422, "Validation Failed")
        number = len(self.pulls) + len(self.issues) + 1
        self.pulls[number] = {
            "number": number,
            "branch": head,
            "base": base,
            "title": title,
            "body": body,
            "draft": draft,
            "state": "open",
            "author": user,
            "merged": None,
            "head": None,
            "reviews": [],
            "line_comments": [],
            "comments": [],
        }
        return 201, self.read(user, number)[1]

    @route("GET", "/pulls/{pull_number}")
    def read(self, user, pull_number):
        pull = self.pulls[pull_number]
        summary = self._summary(pull)
        state = self._standing(pull) if pull["state"] == "open" else "unknown"
        mergeable = None if state == "unknown" else state != "dirty"
        return 200, summary | {
            "merged": bool(pull["merged"]),
            "mergeable": mergeable,
            "mergeable_state": state,
        }

    @route("PATCH", "/pulls/{pull_number}")
    def edit(self, user, pull_number, **changes):
        pull = self.pulls[pull_number]
        if pull["merged"] and "state" in changes:
            return refusal(422, "Validation Failed")
        self._head(pull)
        pull.update(changes)
        return self.read(user, pull_number)

    @route("PUT", "/pulls/{pull_number}/merge")
    def merge(self, user, pull_number, sha=None, merge_method="merge"):
        pull = self.pulls[pull_number]
        head, base = self._head(pull), self.tip(pull["base"])
        state = self._standing(pull) if pull["state"] == "open" else "closed"
        allowed = ("clean", "unstable", *(("blocked", "behind") if self.roles[user] == "admin" else ()))
        if sha not in (None, head):
            return refusal(409, "Head branch was modified. Review and try the merge again.")
        if state not in allowed or not self.may_write(user):
            return refusal(405, "Pull Request is not mergeable")
        if merge_method == "rebase":
            merged = self._rebased(head, base)
        else:
            parents = ("-p", base, *(("-p", head) if merge_method == "merge" else ()))
            message = f"{pull['title']} (#{pull_number})"
            merged = self.git("commit-tree", self._merged_tree(base, head), *parents, "-m", message)
        self.git("update-ref", f"refs/heads/{pull['base']}", merged, base)
        pull.update(state="closed", merged=merged)
        return 200, {"sha": merged, "merged": True, "message": "Pull Request successfully merged"}

    @route("GET", "/pulls/{pull_number}/reviews")
    def reviews(self, user, pull_number):
        return 200, self.pulls[pull_number]["reviews"]

    @route("POST", "/pulls/{pull_number}/reviews")
    def review(self, user, pull_number, event, body="", comments=()):
        pull, author = self.pulls[pull_number], {"login": user}
        if user == pull["author"] and event != "COMMENT":
            return refusal(422, "Can not review your own pull request")
        state = {"APPROVE": "APPROVED", "REQUEST_CHANGES": "CHANGES_REQUESTED", "COMMENT": "COMMENTED"}[event]
        review = {
            "id": next(_IDS),
            "user": author,
            "state": state,
            "body": body,
            "commit_id": self._head(pull),
        }
        pull["reviews"].append(review)
        pull["line_comments"] += [
            {"id": next(_IDS), "user": author, "pull_request_review_id": review["id"], **each}
            for each in comments
        ]
        return 200, review

    @route("GET", "/pulls/{pull_number}/comments")
    def line_comments(self, user, pull_number):
        return 200, self.pulls[pull_number]["line_comments"]

    @route("POST", "/issues")
    def open_issue(self, user, title, body):
        number = len(self.pulls) + len(self.issues) + 1
        self.issues[number] = {"title": title, "body": body, "author": user, "state": "open"}
        return 201, {"number": number}

    @route("GET", "/issues")
    def list_issues(self, user, state="open", labels=""):
        """The newest comes first, and pull requests are among them."""
        wanted = set(filter(None, labels.lower().split(",")))
        return 200, [
            {"number": number, "title": each["title"], "body": each["body"] or None, "state": each["state"]}
            | {"user": {"login": each["author"]}, "labels": [{"name": name} for name in named]}
            | ({"pull_request": {}} if number in self.pulls else {})
            for number, each in sorted((self.issues | self.pulls).items(), reverse=True)
            for named in [each.get("labels", ())]
            if state in ("all", each["state"]) and wanted <= {name.lower() for name in named}
        ]

    @route("GET", "/issues/{issue_number}/comments")
    def comments(self, user, issue_number):
        return 200, self.pulls[issue_number]["comments"]

    @route("POST", "/issues/{issue_number}/comments")
    def comment(self, user, issue_number, body):
        comment = {"id": next(_IDS), "user": {"login": user}, "body": body}
        self.pulls[issue_number]["comments"].append(comment)
        return 201, comment

    @route("POST", "/statuses/{sha}")
    def set_status(self, user, sha, **status):
        assert len(status.get("description") or "") <= 140, "GitHub refuses a longer description"
        self.statuses.setdefault(sha, {})[status["context"]] = status
        return 201, status

    @route("GET", "/commits/{ref}/status")
    def combined_status(self, user, ref):
        return 200, {"sha": ref, "statuses": list(self.statuses.get(ref, {}).values())}

    @route("GET", "/commits/{ref}/check-runs")
    def list_check_runs(self, user, ref):
        return 200, {"check_runs": self.check_runs.get(ref, [])}

    def _head(self, pull):
        if pull["state"] == "open" and (tip := self.tip(pull["branch"])) not in (None, pull["head"]):
            pull["head"] = tip
            self.git("update-ref", f"refs/pull/{pull['number']}/head", tip)
        return pull["head"]

    def _summary(self, pull):
        return {
            **{name: pull[name] for name in ("number", "state", "title", "body", "draft")},
            "node_id": f"{self.name}#{pull['number']}",
            "html_url": f"{self.url}/pull/{pull['number']}",
            "user": {"login": pull["author"]},
            "head": {"ref": pull["branch"], "sha": self._head(pull), "repo": {"full_name": self.name}},
            "base": {"ref": pull["base"], "repo": {"full_name": self.name}},
            "merged_at": "2026-01-01T00:00:00Z" if pull["merged"] else None,
            "merge_commit_sha": pull["merged"] or "f" * 40,  # Until the merge, it names a trial merge.
        }

    def _standing(self, pull):
        head, base, rules = pull["head"], self.tip(pull["base"]), self.protections.get(pull["base"], {})
        states = {name: each["state"] for name, each in self.statuses.get(head, {}).items()}
        states |= {each["name"]: each.get("conclusion") for each in self.check_runs.get(head, ())}
        verdicts = {
            each["user"]["login"]: each["state"]
            for each in pull["reviews"]
            if each["state"] != "COMMENTED" and self.may_write(each["user"]["login"])
        }.values()
        if not self._merged_tree(base, head):
            return "dirty"
        if rules.get("strict") and self.git("merge-base", base, head) != base:
            return "behind"
        if pull["draft"]:
            return "draft"
        if rules and (
            any(states.get(name) != "success" for name in rules["statuses"])
            or list(verdicts).count("APPROVED") < rules["approvals"]
            or "CHANGES_REQUESTED" in verdicts
        ):
            return "blocked"
        return "clean" if set(states.values()) <= {"success"} else "unstable"

    def _merged_tree(self, ours, theirs):
        return self.git("merge-tree", "--write-tree", ours, theirs, check=False)

    def _rebased(self, head, base):
        place = str(self.path / "rebasing")
        self.git("worktree", "add", "-q", "--detach", place, head)
        try:
            self.git("-C", place, "rebase", "-q", "--force-rebase", base)
            return self.git("-C", place, "rev-parse", "HEAD")
        finally:
            self.git("worktree", "remove", "--force", place)
