"""From a short task file to a plan that is ready to run."""

import shutil
from pathlib import Path

from dwp.plan.create.draft import Draft
from dwp.record.files.catalogue import allocate_plan
from dwp.record.files.folder import PlanFolder
from dwp.record.materialize import materialize


def create_plan(plans_dir: Path, draft: Draft, *, authority: str) -> PlanFolder:
    """Write the draft as the next numbered plan, approved by `authority`."""
    folder = PlanFolder(allocate_plan(plans_dir, draft.slug))
    try:
        for name, text in draft.markdown().items():
            (folder.path / name).write_text(text, encoding="utf-8")
        folder.write_options(draft.options)
        contract = draft.contract(folder.name, authority=authority)
        materialize(folder, contract, authority=authority, mechanism="plan_authorship")
    except BaseException:
        shutil.rmtree(folder.path)  # Half a plan would become `latest`.
        raise
    return folder
