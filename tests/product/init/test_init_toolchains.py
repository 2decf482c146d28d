"""What `dwpd init` proposes for each toolchain, and that real ones then land a change."""

import json
import os
import pwd
import shutil
from pathlib import Path

import pytest

from tests.support.tools import make_repo, missing_peer, run

VENV = "python3 -m venv --clear .venv && . .venv/bin/activate"
PYTEST = ". .venv/bin/activate && python -m pytest"
TESTS = {"tests/test_a.py": "def test_a(): pass"}
PACKAGE = json.dumps({"scripts": {"test": "mocha"}, "devDependencies": {"mocha": "*"}})
PROGRAMS = ("uv", "poetry", "python3", "npm", "pnpm", "yarn", "cargo", "go", "mvn", "java", "make")


@pytest.fixture
def proposal(tmp_path):
    """Gives the proposed settings, ignore rules and notes. The programs are empty files, and none is run."""

    def proposal(files, *flags, without=()):
        (folder := tmp_path / "bin").mkdir()
        (folder / "git").symlink_to(shutil.which("git"))
        for name in {"codex", *PROGRAMS}.difference(without):
            (folder / name).touch(0o755)
        repo = make_repo(tmp_path / "repo", files)
        done = run("dwpd", "init", "--json", *flags, cwd=repo, env={"PATH": str(folder)}, expect=3)
        shown = json.loads(done.stdout)
        lines = (line.partition(" = ") for line in shown["changes"][str(repo / ".dwp/config.json")])
        settings = {key.removeprefix("dwpd."): json.loads(value) for key, _, value in lines}
        return settings | {"ignore": shown["changes"].get(str(repo / ".gitignore")), "notes": shown["notes"]}

    return proposal


CASES = {
    "uv with a group and an extra": (
        {
            "pyproject.toml": "\ufeff[project.optional-dependencies]\r\ndev=[]\r\n"
            "[dependency-groups]\r\ntest=[]",
            "uv.lock": "",
            ".gitignore": ".dwp\n.venv\n*.py[cod]\n",
            **TESTS,
        },
        {
            "setup": ["UV_PROJECT_ENVIRONMENT=.venv uv sync --locked --group test --extra dev"],
            "setup_inputs": ["*pyproject.toml", "uv.lock"],
            "check": [PYTEST],
            "regenerate": {"uv.lock": "uv lock"},
            "ignore": ["*.egg-info/"],
        },
    ),
    "Poetry with no lock and no tests": (
        {"pyproject.toml": "[tool.poetry.group.test]"},
        {
            "setup": [f"{VENV} && poetry install --no-interaction --with test"],
            "check": None,
            "regenerate": None,
            "ignore": ["/.venv/", "__pycache__/", "*.egg-info/", "/poetry.lock"],
        },
    ),
    "pip with an extension": (
        {"setup.py": "setup(extras_require={'tests': []})", "a.pyx": "", "requirements/dev.txt": "", **TESTS},
        {
            "setup": [
                f"{VENV} && pip install -q -r requirements/dev.txt && pip install -q -e '.[tests]'"
                " && pip install -q pytest"
            ],
            "setup_inputs": ["."],
        },
    ),
    "unittest where it would find nothing": (
        {"pyproject.toml": "", "lib/test_a.py": "import unittest"},
        {"setup": None, "check": None},
    ),
    "npm's placeholder and a Makefile": (
        {
            "package.json": json.dumps({"scripts": {"test": 'echo "Error: no test specified" && exit 1'}}),
            "Makefile": "test := 1\nlint check: all\n",
        },
        {"setup": None, "check": ["make check"]},
    ),
    "pnpm": (
        {"package.json": PACKAGE, "pnpm-lock.yaml": ""},
        {"setup": ["pnpm install --frozen-lockfile"], "check": ["pnpm test"], "ignore": ["node_modules/"]},
    ),
    "a newer yarn": (
        {"package.json": PACKAGE, "yarn.lock": "", ".yarnrc.yml": ""},
        {
            "setup": ["yarn install --immutable"],
            "regenerate": {"yarn.lock": "yarn install --mode update-lockfile"},
        },
    ),
    "several, with one in a folder": (
        {
            "go.mod": "",
            "Makefile": "test:",
            "web app/package.json": PACKAGE,
            "web app/package-lock.json": "{}",
            "examples/Cargo.toml": "",
        },
        {
            "setup": ["cd './web app/' && npm ci"],
            "setup_inputs": ["web app/*package.json", "web app/package-lock.json"],
            "check": ["cd './web app/' && npm test", "go test ./..."],
        },
    ),
    "Maven's wrapper and a Cargo workspace": (
        {"pom.xml": "", "mvnw": "", "Cargo.toml": "[workspace]", "Cargo.lock": ""},
        {"check": ["cargo test --workspace --locked", "./mvnw --batch-mode test"]},
    ),
}


@pytest.mark.parametrize(("files", "expected"), CASES.values(), ids=CASES)
def test_the_proposal_follows_what_is_committed(proposal, files, expected):
    proposed = proposal(files)
    assert {key: proposed.get(key) for key in expected} == expected


def test_a_missing_program_and_a_broken_manifest_are_named(proposal):
    files = {"pyproject.toml": "[project]", "uv.lock": "", "package.json": "{,}", "go.mod": ""}
    proposed = proposal(files, without=["uv", "go"])

    assert proposed["setup"] == [f"{VENV} && pip install -q -e ."] and "check" not in proposed
    uv, node, go = proposed["notes"]
    assert "uses uv, which is not on PATH" in uv and "package.json cannot be read" in node and "uses go" in go


def test_nothing_is_proposed_in_place_of_what_the_person_has_set(proposal):
    own = json.dumps({"dwpd": {"setup": ["mine"], "regenerate": {}}})
    files = {".gitignore": "", ".dwp/config.json": own, "go.mod": "", "go.sum": ""}
    proposed = proposal(files, "--check", "go vet")

    assert proposed["check"] == ["go vet"]
    assert proposed.keys().isdisjoint({"setup", "setup_inputs", "regenerate"})


# Like Express, its test refuses a path with a hidden folder.
EXPRESS = {
    "package.json": json.dumps({"name": "express", "scripts": {"test": "node test.js"}}),
    "test.js": "require('assert')(!__dirname.includes('/.')) // res.sendFile(__filename)",
    ".npmrc": "update-notifier=false",
}


@pytest.mark.long
def test_a_project_that_fails_below_a_hidden_folder_gets_its_worktrees_elsewhere(project, home):
    if not shutil.which("npm"):
        missing_peer("npm is not on PATH")
    for name, text in EXPRESS.items():
        (project.repo / name).write_text(text)
    project.git("add", "-A")
    project.git("commit", "-qm", "Add the project")

    assert f"They will be in {home / 'dwpd-work'} instead" in project.dwpd("init", "--yes").stdout
    assert "  ok  " in project.dwpd("init", "--yes", "--check", "node test.js").stdout
    project.dwpd("do", "a")

    assert project.landed()[-1] == "a"


def test_worktrees_are_not_moved_from_a_folder_that_has_been_used(proposal, home):
    (home / ".local/state/dwpd/hosts/local").mkdir(parents=True)

    (note,) = proposal(EXPRESS)["notes"]

    assert "stop dwpd, and set dwpd.hosts.local.dir" in note and "instead" not in note


# By program: a source file whose value the tests want to be 1, a command that leaves litter, and the files.
PROJECTS = {
    "python": (
        "src/answer.py",
        "python3 src/answer.py; python3 -m compileall -q src",
        {
            "src/answer.py": "ANSWER = 1 # old\n",
            "tests/test_answer.py": "import unittest, answer\nclass T(unittest.TestCase):\n"
            "    def test(self): self.assertEqual(answer.ANSWER, 1)\n",
            "requirements.txt": "",
        },
    ),
    "npm": (
        "answer.js",
        "mkdir -p node_modules; touch node_modules/a",
        {
            "answer.js": "exports.answer = 1 // old\n",
            "test.js": "require('assert').equal(require('./answer').answer, 1)",
            "package.json": json.dumps({"scripts": {"test": "node test.js"}}),
            ".npmrc": "update-notifier=false",
        },
    ),
    "go": (
        "answer.go",
        "true",
        {
            "answer.go": "package answer\nconst Answer = 1 // old\n",
            "answer_test.go": 'package answer\nimport "testing"\n'
            "func TestIt(t *testing.T) { if Answer != 1 { t.Fail() } }\n",
            "go.mod": "module answer\ngo 1.18\n",
        },
    ),
    "cargo": (
        "src/lib.rs",
        "cargo check -q",
        {
            "src/lib.rs": "pub const ANSWER: u8 = 1; // old\n",
            "tests/answer.rs": "#[test] fn it() { assert_eq!(answer::ANSWER, 1) }",
            "Cargo.toml": '[package]\nname = "answer"\nversion = "0.1.0"\nedition = "2021"\n'
            "[lib]\ntest = false\ndoctest = false\n",
        },
    ),
}


@pytest.mark.long
@pytest.mark.parametrize("program", PROJECTS)
def test_init_and_do_land_a_change_under_the_project_s_own_tests(project, program, monkeypatch):
    if not shutil.which(program):
        missing_peer(f"{program} is not on PATH")
    # Without this, Rustup's cargo looks for its compilers in HOME. So agents must get it too.
    monkeypatch.setenv("RUSTUP_HOME", str(Path(pwd.getpwuid(os.getuid()).pw_dir, ".rustup")))
    monkeypatch.setenv("GOFLAGS", "-vet=off")  # With an empty cache, it would vet the standard library.
    source, litter, files = PROJECTS[program]
    for name, text in files.items():
        (project.repo / name).parent.mkdir(exist_ok=True)
        (project.repo / name).write_text(text)
    project.git("add", "-A")
    project.git("commit", "-qm", "Add the project")
    project.addons = {}
    project.configure(check_reruns=0)
    edit = "[ $ATTEMPT = 1 ] && change='s/= 1/= 2/' || change='s/= 2/= 1/; s/old/new/'"
    project.agent("renew", f'{edit}; sed -i "$change" {source}; {litter}; git add -A')

    project.dwpd("init", "--yes")
    project.dwpd("do", "Renew")

    assert project.git("show", "--format=", "--name-only") == source
    assert project.git("show", f"HEAD:{source}") == files[source].replace("old", "new").strip()
    assert len(project.starts("renew")) == 2
