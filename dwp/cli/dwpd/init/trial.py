"""Trying recipes in a fresh worktree, as the checks of a real run would be run."""

import os
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from rich.console import Console
from rich.text import Text

from dwp.cli.dwpd import display
from dwp.cli.dwpd.init.recipe import Recipe, given_among, settings_of
from dwp.record.evidence.control_pairs import conclusive
from dwp.supervisor.doctor.diagnosis import Diagnosis, failed, ok, with_sandbox_advice
from dwp.supervisor.forges.token_variables import token_variables
from dwp.supervisor.gates.check_runner import CheckResult, CheckRunner, CouldNotRun, Passed
from dwp.supervisor.gates.plan_checks import check_request
from dwp.supervisor.landing.blame.symptoms import NOT_RUNNABLE
from dwp.supervisor.settings import Settings
from dwp.wording import duration, listed
from dwp_transports.runner.util.redaction import redact
from dwp_transports.runs import WorktreeInputs

SHOWN_LINES = 20
LONGEST_SILENCE_S = 60

Setting = Literal["setup", "check", "regenerate"]

_REPAIR = "make it work in a fresh clone, or give another with `dwpd init --{} COMMAND`"
_REMEDIES: dict[Setting, str] = {
    "setup": _REPAIR.format("setup"),
    "check": "commit a fix and run `dwpd init` again, or give another with `dwpd init --check COMMAND`",
    "regenerate": "without it, an agent resolves conflicts in that file; you can set dwpd.regenerate",
}


@dataclass(frozen=True)
class Tried:
    diagnosis: Diagnosis
    command: str
    is_given: bool
    seconds: float
    output: str  # The last lines, if it failed.


class Trial:
    def __init__(self, commit: str, settings: Settings, inputs: WorktreeInputs, console: Console) -> None:
        self.tried: list[Tried] = []
        self.litter: list[str] = []
        """Rules for the files that the commands which passed have left, and that git does not ignore."""
        self._commit, self._settings, self._inputs, self._console = commit, settings, inputs, console

    async def working_parts(self, recipes: Sequence[Recipe], runner: CheckRunner) -> list[Recipe]:
        """A proposal whose set-up fails is dropped whole. Of the others, only what fails is dropped."""
        ready: list[Recipe] = []
        for each in recipes:
            setup = " && ".join(each.setup)
            if not setup or await self._try(runner, [*ready, each], each, "setup", setup):
                ready.append(each)
            elif each.is_given:
                self._say("Nothing else can be tried without it, so nothing that dwpd proposed is saved.")
                return given_among(recipes)
        working = []
        for each in ready:
            check = [
                command
                for command in each.check
                if await self._try(runner, ready, each, "check", command) or each.is_given
            ]
            regenerate = {
                file: command
                for file, command in each.regenerate.items()
                if await self._try(runner, ready, each, "regenerate", command, outputs=[file])
            }
            working.append(replace(each, check=check, regenerate=regenerate))
        return working

    async def _try(
        self,
        runner: CheckRunner,
        ready: Sequence[Recipe],
        recipe: Recipe,
        setting: Setting,
        command: str,
        outputs: Sequence[str] = (),
    ) -> bool:
        """Whether a command of `recipe` works after the set-ups of `ready`."""
        settings = self._settings.model_copy(update=settings_of(ready))
        inputs = replace(self._inputs, setup=settings.setup, setup_inputs=settings.setup_inputs)
        request = replace(
            check_request(settings, self._commit, [] if setting == "setup" else [command], inputs),
            outputs=outputs,
            find_litter=True,
            forge_tokens=token_variables(settings),
        )
        began = time.monotonic()
        with self._console.status(display.text(command)):
            result = await runner.run(request, slots=1, on_quiet=self._watch_for_silence(command))
        seconds = round(time.monotonic() - began, 1)
        diagnosis = with_sandbox_advice(_diagnose(setting, result, recipe), settings.sandbox)
        output = redact(_output(result), os.environ, settings.agent.env)
        last_lines = "\n".join(output.strip().splitlines()[-SHOWN_LINES:])
        self.tried.append(Tried(diagnosis, command, recipe.is_given, seconds, last_lines))
        display.show(self._console, _lines(self.tried[-1]))
        if isinstance(result, Passed):
            self._ignore([*result.setup_litter, *result.litter.get(command, ())])
        return diagnosis.state == "ok"

    def _watch_for_silence(self, command: str) -> Callable[[float], None]:
        """Speaks once of a command that seems to hang, since its output is shown only when it ends."""
        has_spoken = False

        def on_quiet(seconds: float) -> None:
            nonlocal has_spoken
            if not has_spoken and seconds >= min(LONGEST_SILENCE_S, self._settings.stall_s):
                has_spoken = True
                limit = duration(self._settings.gate_timeout_s)
                self._say(
                    f"`{command}` has shown no sign of life for {duration(seconds)}, and may take {limit}."
                )
                self._say(
                    "To give up, press Ctrl-C. To use another: dwpd init --check COMMAND --setup COMMAND"
                )

        return on_quiet

    def _ignore(self, rules: Sequence[str]) -> None:
        if new := [rule for rule in dict.fromkeys(rules) if rule not in self.litter]:
            self.litter += new
            self._say(f"It leaves files behind, so git will also ignore: {', '.join(new)}")

    def _say(self, line: str) -> None:
        display.show(self._console, [display.text(f"    {line}")])


def _diagnose(setting: Setting, result: CheckResult, recipe: Recipe) -> Diagnosis:
    remedy = _REPAIR.format(setting) if recipe.is_given else _REMEDIES[setting]
    if isinstance(result, Passed):
        if result.made:
            return failed(setting, "it rewrites a file that is up to date", remedy)
        return ok(setting, "it passes")
    if isinstance(result, CouldNotRun):
        reason, subject = result.step.stderr, f"the set-up `{result.step.command}` "
        if reason.startswith(subject):  # It goes on to quote the output, which is shown by itself.
            reason = "the set-up " + reason.removeprefix(subject).partition(": ")[0]
        return failed(setting, reason, _REMEDIES["setup"])
    if result.changed_files:
        return failed(setting, f"it changes {listed(result.changed_files, 3)}, which a check may not", remedy)
    ((command, run),) = result.runs.items()
    if not conclusive(run):
        return failed(setting, "it did not finish", f"raise dwpd.gate_timeout_s, or {remedy}")
    if run.exit_code in NOT_RUNNABLE:
        remedy = "install the program, or have `dwpd init --setup COMMAND` provide it"
    elif setting == "check" and not recipe.is_given:
        remedy += f'. For an agent to fix it: dwpd do "TEXT" --check {shlex.quote(command)}'
    return failed(setting, f"it exits with {run.exit_code}", remedy)


def _output(result: CheckResult) -> str:
    if isinstance(result, CouldNotRun):
        return result.step.stdout
    return "".join(f"{run.stdout.rstrip()}\n{run.stderr}" for run in result.runs.values() if not run.passed)


def _lines(tried: Tried) -> list[Text]:
    diagnosis = tried.diagnosis
    state = display.state(diagnosis.state)
    state.align("left", len("failed"))
    rest = display.text(f"  {diagnosis.name:<10}  {tried.command}  ({duration(tried.seconds)})")
    lines = [Text.assemble("  ", state, rest)]
    if diagnosis.state != "ok":
        lines += (display.text(f"    | {line}") for line in tried.output.splitlines())
        verdict = "Saved because you gave it, but" if tried.is_given else "Not saved:"
        lines.append(display.text(f"    {verdict} {diagnosis.detail}."))
        lines.append(display.text(f"    next: {diagnosis.remedy}", "bold"))
    return lines
