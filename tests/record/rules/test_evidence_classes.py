import pytest

from tests.support.ledgers import Plan, draft


@pytest.mark.parametrize(("accepted", "exit_code"), [(["observed"], 0), (["asserted"], 4)])
def test_evidence_counts_only_in_a_class_that_its_criterion_accepts(tmp_path, accepted, exit_code):
    document = draft()
    document["acceptance"]["criteria"][0]["accepted_evidence"] = accepted
    plan = Plan(tmp_path).materialized(document)
    plan.dwp("start --task T-a")
    plan.dwp("gate --task T-a --criterion AC-a", data="test 1")
    assert (plan.events()[-1]["trust"], plan.events()[-1]["exit_code"]) == ("observed", 0)

    plan.dwp("complete --task T-a", expect=exit_code)

    assert plan.ledger().state.status("T-a") == ("in_progress" if exit_code else "completed")
