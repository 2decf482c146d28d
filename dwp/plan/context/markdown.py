"""A task's context as prose: for a person who reads the manifest, and for a delegate's brief."""

from collections.abc import Iterable

from dwp.plan.context.dead_ends import describe
from dwp.record.format.encoding import JsonObject
from dwp.record.format.surfaces import ANYTHING


def manifest_markdown(manifest: JsonObject) -> str:
    rules, files = manifest["repository_rules"], manifest["touched_surface"]["files"]
    approvals = ", ".join(f"seq {each['seq']}" for each in manifest["authorization"]["approvals"])
    sections = {
        "Authorization": authorization_text(manifest["authorization"])
        + f"\n- Approvals: {approvals or 'none'}",
        "Repository rules": rules_text(rules)
        + "".join(f"\n- State of {each['id']}: {each['state']}" for each in rules["invariants"]),
        "Acceptance": acceptance_text(manifest["acceptance"]) or "The task has no criteria.",
        "Next action": f"{manifest['next_action']['step']}: {manifest['next_action']['action']}",
        "Dead ends": bullets(map(describe, manifest["dead_ends"])),
        "Touched surface": bullets(
            f"{name}: {digest or 'MISSING ON DISK'}" for name, digest in files.items()
        ),
        "Inputs fingerprint": manifest["freshness"]["inputs_fingerprint"],
    }
    return document(f"Context manifest — {manifest['plan']} / {manifest['task']}", sections)


def document(title: str, sections: dict[str, str]) -> str:
    """Empty sections are left out."""
    return "\n\n".join(
        [f"# {title}", *(f"## {heading}\n\n{text}" for heading, text in sections.items() if text)]
    )


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def authorization_text(authorization: JsonObject) -> str:
    stated, permissions = authorization["contract_authorization"], authorization["permissions"]
    return bullets(
        [
            f"Authority: {stated['authority']}",
            f"Boundaries: {stated['boundaries']}",
            *(f"Needs a person's consent: {each}" for each in stated["consent_checkpoints"]),
            f"Granted to the plan: {', '.join(permissions['granted']) or 'nothing'}",
            f"Withheld: {', '.join(permissions['not_granted']) or 'nothing by name'}",
        ]
    )


def rules_text(rules: JsonObject) -> str:
    scope = rules["scope"]
    return bullets(
        [
            "The plan as a whole may change any file"
            if ANYTHING in scope["allowed_paths"]
            else f"The plan as a whole may change only: {', '.join(scope['allowed_paths'])}",
            f"Its checks may run: {', '.join(scope['allowed_command_classes'])}",
            *(f"Forbidden: {each}" for each in scope["forbidden_operations"]),
            *(f"Must stay true, {each['id']}: {each['statement']}" for each in rules["invariants"]),
            *(
                f"Depends on {each['name']} ({each['kind']}): {each['detail']}"
                for each in rules["dependencies"]
            ),
        ]
    )


def acceptance_text(criteria: Iterable[JsonObject]) -> str:
    return bullets(
        f"{each['criterion']}: {each['statement']}\n  How it is judged: {each['observable_check']}"
        + "".join(f"\n  Check: {check}" for check in each["checks"])
        + (f"\n  State: {each['mechanism']}" if "mechanism" in each else "")
        for each in criteria
    )
