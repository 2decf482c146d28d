"""The steps of `dwpd init`, and the shorter way through them for a command that cannot wait for it."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from dwp.cli.dwpd import display
from dwp.cli.dwpd.arguments import NEEDS_A_PERSON, can_ask, is_agreed
from dwp.cli.dwpd.init import advice, ignoring, toolchains, work_folder
from dwp.cli.dwpd.init.changes import Changes, new_rules, new_values
from dwp.cli.dwpd.init.choices import Choices, ask, ask_for_setup, files_to_include, local_host
from dwp.cli.dwpd.init.project import Project
from dwp.cli.dwpd.init.recipe import Recipe, given_among, litter_of
from dwp.cli.dwpd.init.scratch_runner import Interrupted, with_scratch_runner
from dwp.cli.dwpd.init.trial import Trial, Tried
from dwp.cli.terminal import complain, say
from dwp.errors import DwpError
from dwp.supervisor.git import Repository
from dwp.supervisor.run_files.worktree_inputs import gather
from dwp.supervisor.settings import Settings, load_settings
from dwp_addons.config import read_config
from dwp_transports.runner.agents.registry import CLIS
from dwp_transports.runner.util import file_bundle

_ABOUT_THE_TRIAL = """\
The commands run this repository's code. One that dwpd proposed is saved only if it works
in a fresh worktree, and git is told to ignore the files that the commands leave there."""


def initialise(flags: Choices, *, trying: bool, yes: bool, as_json: bool) -> int:
    repo = Repository.around(Path.cwd())
    found = _programs()
    if found and not as_json:
        say("".join(f"Found {name}: {path}\n" for name, path in found.items()))
    init = _Init(repo, flags, asking=can_ask() and not (yes or as_json), as_json=as_json)
    for warning in init.warnings:
        complain(f"warning: {warning}")
    agreed = init.carry_out(trying=trying, yes=yes)
    if as_json:
        trials = [_as_json(each) for each in init.tried]
        document = {"version": 1, "found": found, "changes": init.changes.lines(), "written": agreed}
        say(json.dumps(document | {"trials": trials, "notes": init.notes}, indent=2))
    elif agreed:
        settings, _ = load_settings(repo.path / ".dwp")
        lines = [*advice.what_agents_lack(settings, repo), *advice.what_to_commit(repo, init.changes)]
        say("\n".join([*lines, *advice.what_next(init.chosen, settings)]))
    return 0 if agreed else NEEDS_A_PERSON


def ensure_set_up(repo: Repository, *, yes: bool, check: Sequence[str] = ()) -> bool:
    """Set a repository up with the defaults unless it is already, after one question. False if declined.

    `check` is the caller's own. With one, no default check is proposed, and it is not saved.
    """
    config = read_config(repo.path / ".dwp")
    is_set_up_by_hand = config.addons["agentkit"].enabled and repo.ignores(".dwp/plans/")
    if "dwpd" in config.repository.data or is_set_up_by_hand:
        return True
    init = _Init(repo, Choices(check=[] if check else None), asking=False, as_json=False)
    if agreed := init.carry_out(trying=True, yes=yes):
        settings, _ = load_settings(repo.path / ".dwp")
        for line in *advice.what_agents_lack(settings, repo), *advice.what_to_commit(repo, init.changes):
            say(line)
    return agreed


class _Init:
    """Making one asks the questions and works out the proposal. Nothing runs or is written until later."""

    def __init__(self, repo: Repository, flags: Choices, *, asking: bool, as_json: bool) -> None:
        repo.check()
        self._repo, self._as_json = repo, as_json
        self._config = read_config(repo.path / ".dwp")
        self._settings, self.warnings = load_settings(repo.path / ".dwp")
        head = repo.git("rev-parse", "-q", "--verify", "HEAD", allow=[1])
        self._top = Project(repo, head) if head else None
        self.chosen = ask(flags, self._config, self._settings, _programs(), asking=asking)
        is_new = "dwpd" not in self._config.repository.data
        # Whoever adds a key to a repository that is set up does not expect its tests to run.
        is_proposing = is_new or flags == Choices() or flags.setup or flags.check
        proposed, self.notes = toolchains.propose(self._top) if self._top and is_proposing else ([], [])
        is_unknown = not any(each.has_commands for each in proposed) and flags.setup is None
        if asking and is_unknown and is_new:
            self.chosen = ask_for_setup(self.chosen)
        self.recipes = [
            *_given(self.chosen, self._settings),
            *_left_open(proposed, self.chosen, self._settings),
        ]
        if any(each.minds_hidden_folders for each in self.recipes):
            folder, notes = work_folder.propose(self._settings)
            self.chosen, self.notes = replace(self.chosen, work_folder=folder), [*self.notes, *notes]
        self.tried: list[Tried] = []
        self._litter = ignoring.missing_rules(self._top, litter_of(self.recipes)) if self._top else []
        self._included = files_to_include(repo, asking=asking)
        self.changes = self._changes()

    def carry_out(self, *, trying: bool, yes: bool) -> bool:
        """Show the changes and, if they are agreed, try them and save all but the proposals that fail."""
        top = self._top if trying and any(each.has_commands for each in self.recipes) else None
        self._show(is_tried=bool(top))
        question = "Try the commands, and make these changes?" if top else "Make these changes?"
        if self.changes.lines() and not is_agreed(question, yes=yes, as_json=self._as_json):
            return False
        if top:
            self._try(top)
            self.changes = self._changes()
        self.changes.write()
        for each in self.tried:
            if each.is_given and each.diagnosis.state != "ok":
                complain(f"warning: your {each.diagnosis.name} is saved, but {each.diagnosis.detail}")
        return True

    def _changes(self) -> Changes:
        values = new_values(self.chosen, self.recipes, self._config, self._settings)
        return Changes(values, new_rules(self._repo, self._litter, self._included))

    def _show(self, *, is_tried: bool) -> None:
        if self._as_json:
            return
        if self.notes:
            say("".join(f"{note}\n" for note in self.notes))
        if not (changes := self.changes.lines()):
            say("This repository is set up already.")
            return
        for path, lines in changes.items():
            say("\n".join([path, *(f"  + {line}" for line in lines)]))
        how = "in the sandbox, with" if self._to_try().sandbox.enabled else "with your account's rights, and"
        say(f"\nAgents will run {how} their permission prompts off.")
        if is_tried:
            say(_ABOUT_THE_TRIAL)

    def _to_try(self) -> Settings:
        """The settings as a run on this machine will have them, but for the recipes."""
        settings, sandbox = self._settings, self._settings.sandbox
        if self.chosen.sandbox is not None:
            sandbox = sandbox.model_copy(update={"enabled": self.chosen.sandbox})
        if host := local_host(settings):
            sandbox = sandbox.under(settings.hosts[host].sandbox)
        agent = settings.agent.model_copy(update={"env": [*settings.agent.env, *(self.chosen.env or ())]})
        return settings.model_copy(update={"sandbox": sandbox, "agent": agent})

    def _try(self, top: Project) -> None:
        """Keep the recipes that work, and the ignore rules that those need."""
        try:
            found = self._run_trial(top)
        except Interrupted:
            raise
        except (DwpError, OSError) as error:  # The other settings are worth saving all the same.
            self.recipes, found = given_among(self.recipes), []
            self.notes.append(f"no command could be tried, so none that dwpd proposed is saved: {error}")
            complain(f"warning: {self.notes[-1]}")
        needed = [rule for rule in self._litter if rule in litter_of(self.recipes)]
        self._litter = list(dict.fromkeys([*needed, *found]))

    def _run_trial(self, top: Project) -> list[str]:
        """Returns the rules for the litter that it found."""
        settings, console = self._to_try(), display.new_console()
        console.quiet = self._as_json
        inputs = gather(self._repo.path, settings)
        inputs = replace(inputs, files={**inputs.files, **file_bundle.read(self._repo.path, self._included)})
        trial = Trial(ignoring.commit_with(top, self._litter), settings, inputs, console)
        console.print("\nTrying them in a fresh worktree:")
        folder = Path(self.chosen.work_folder or work_folder.for_trials(settings))
        self.recipes = with_scratch_runner(self._repo, folder, partial(trial.working_parts, self.recipes))
        self.tried = trial.tried
        console.print()
        return trial.litter


def _programs() -> dict[str, str]:
    return {name: path for name in (*CLIS, "ak") if (path := shutil.which(name))}


def _given(chosen: Choices, settings: Settings) -> list[Recipe]:
    """The commands that the person gave, unless they are in force already."""
    setup = [Recipe(setup=chosen.setup)] if chosen.setup and chosen.setup != settings.setup else []
    check = [Recipe(check=chosen.check)] if chosen.check and chosen.check != settings.check else []
    return [replace(each, is_given=True) for each in (*setup, *check)]


def _left_open(proposed: list[Recipe], chosen: Choices, settings: Settings) -> list[Recipe]:
    """The proposal, less each setting that the person has made or now gives."""
    taken = settings.model_fields_set | {key for key, value in asdict(chosen).items() if value is not None}
    if "setup" in taken:
        taken |= {"setup_inputs"}  # Only its author knows what another set-up depends on.
    blanks = {key: value for key, value in asdict(Recipe()).items() if key in taken}
    return [replace(each, **blanks) for each in proposed]


def _as_json(tried: Tried) -> dict[str, object]:
    facts = asdict(tried)
    return {**facts.pop("diagnosis"), **facts}
