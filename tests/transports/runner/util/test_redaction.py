import pytest
from hypothesis import given
from hypothesis import strategies as st

from dwp_transports.runner.util.redaction import find_secret, redact

# Put together here, so that no scanner takes this file for a leak.
PEM = "-----{} OPENSSH PRIVATE " + "KEY-----"


@pytest.mark.parametrize(
    ("secret", "name"),
    [
        (f"{PEM.format('BEGIN')}\nYm9keQ==\n{PEM.format('END')}", "a private key"),
        *[(f"gh{letter}_" + "a1" * 18, "a GitHub token") for letter in "pousr"],
        ("github_pat_" + "a_1B" * 10, "a GitHub token"),
        ("sk-ant-" + "a-_1" * 5, "an Anthropic key"),
        ("sk-" + "a1" * 16, "an OpenAI key"),
        ("sk-proj-" + "a1" * 16, "an OpenAI key"),
        ("xoxb-" + "12-ab" * 2, "a Slack token"),
        ("AKIA" + "A1" * 8, "an AWS access key"),
    ],
    ids=lambda value: value[:11],
)
def test_a_secret_is_known_by_its_shape(secret, name):
    assert find_secret(f"use «{secret}» here", {}) == name
    assert redact(f"use «{secret}» here", {}) == f"use «[redacted: {name}]» here"
    assert redact(secret, {}) == f"[redacted: {name}]"


@pytest.mark.parametrize(
    "text",
    [
        "ghp_" + "a" * 35,
        "ghp_" + "a" * 37,
        "task-" + "a1" * 20,
        "_ghp_" + "a" * 36,
        "1AKIA" + "A" * 16,
        "sk-ant-" + "a" * 19,
        "AKIA" + "A" * 17,
        "xoxz-" + "1" * 10,
        "-----BEGIN PUBLIC KEY-----",
        "export OPENAI_API_KEY=$OPENAI_API_KEY",
    ],
)
def test_a_near_miss_is_left_alone(text):
    assert find_secret(text, {}) is None
    assert redact(text, {}) == text


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        *[(f"X{end}", "12345678", True) for end in ("_API_KEY", "_TOKEN", "_SECRET", "_SECRET_KEY")],
        ("aws_access_key", "12345678", True),
        ("DB_PASSWORD", "a.*(b\n\\1 é", True),
        ("LISTED", "12345678", True),
        ("X_TOKEN", "1234567", False),
        ("LISTED", "", False),
        ("TOKEN_FILE", "12345678", False),
    ],
)
def test_a_secret_is_known_by_its_variable(name, value, is_secret):
    text, environ = f"<{value}>", {name: value}
    assert find_secret(text, environ, ["LISTED", "UNSET"]) == (name if is_secret else None)
    assert redact(text, environ, ["LISTED", "UNSET"]) == (f"<[redacted: {name}]>" if is_secret else text)


def test_no_part_of_overlapping_secrets_or_of_an_unfinished_key_is_left():
    environ = {"A_TOKEN": "aaaabbbb", "B_TOKEN": "bbbbcccc", "C_TOKEN": "aaaabbbbcc"}
    assert redact("<aaaabbbbcccc>", environ) == "<[redacted: C_TOKEN]>"
    assert redact(f"key: {PEM.format('BEGIN')}\nYm9keQ", {}) == "key: [redacted: a private key]"


@given(st.text("ab", min_size=8, max_size=10), st.lists(st.text("ab \n"), min_size=2))
def test_redacted_text_holds_no_secret(value, around):
    environ = {"X_TOKEN": value}
    assert find_secret(value.join(around), environ) == "X_TOKEN"
    assert find_secret(redact(value.join(around), environ), environ) is None
