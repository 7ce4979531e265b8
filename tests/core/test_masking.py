import pytest

from gemba_tasks.core import caller
from gemba_tasks.core.masking import ECHO, Mask, masked, without_echoes


def test_a_secret_is_masked_wherever_the_output_is_split():
    text = b"key sk-123456 and {\r\n line-of-a-file\r\n sk-12"
    for cut in range(len(text)):
        mask = Mask(b"sk-123456\n{\n  line-of-a-file\n}")
        shown = mask.feed(text[:cut]) + mask.feed(text[cut:]) + mask.release()
        assert shown == b"key *** and {\r\n ***\r\n sk-12"


def test_a_secret_that_begins_another_leaves_no_part_of_the_longer_one():
    mask = Mask(b"secret\nsecret-and-more")
    assert mask.feed(b"a secret") + mask.feed(b"-and-more secret") + mask.release() == b"a *** ***"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("using made-up-value now", "using *** now"),
        ("cut short: made-up-v…", "cut short: ***…"),
        ("DB_PASSWORD='from-a-file'", "DB_PASSWORD='***'"),
        ("token ghp_" + "a1" * 18, "token ***"),
        ("postgres://me:hunter2@db/app", "postgres://db/app"),
        ("100000 tokens in /tmp, KEY=1", "100000 tokens in /tmp, KEY=1"),
    ],
)
def test_secrets_are_masked_and_nothing_else(text, shown):
    variables = {"deploy_token": "made-up-value", "MAX_TOKENS": "100000", "KEY_FOLDER": "/tmp"}
    with caller.acting_for(variables):
        assert masked(text) == shown


def test_a_prompt_is_left_out_however_it_was_wrapped():
    prompt = "# Plan\n\nThe `launch` is on the ninth of May, so hurry."
    output = "> Plan\n  The launch is on the nin\n  th of May, so\n  hurry.\n* Bash(make)\n\nso"
    quoted = "+ agent --say The launch is on the ninth"

    assert without_echoes(output, [prompt]) == f"{ECHO}\n* Bash(make)\n\nso"
    assert without_echoes(quoted, [prompt]) == ECHO


@pytest.mark.parametrize("between", ["\n", "\r\n", "\n+", "\n-", "\\n"])
def test_a_private_key_is_masked_in_a_file_a_patch_or_json(between):
    lines = ["-----BEGIN RSA PRIVATE KEY-----", "bWFkZS11cA" * 6, "a2V5/w==", "-----END"]
    shown = masked(between.join(lines))
    assert "bWFk" not in shown and "a2V5" not in shown and shown.endswith("-END")
