import pytest

from gemba_tasks.agents.registry import choose_profile, load_profiles
from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead
from gemba_tasks.core.errors import Refused
from gemba_tasks.work.prompt import compose_prompt

CLEAN = '[[agent]]\nname = "a"\nbinary = "aider"\ninteraction_mode = "cautious"\nmax_parallel = 2\n'


def load(repo, text):
    repo.write({".gemba/agents.toml": text})
    return load_profiles(repo.project)


def test_with_no_file_the_built_in_profiles_are_listed_with_their_fidelity(repo):
    agents = repo.gemba("agents")

    assert [(each["name"], each["fidelity"]) for each in agents] == [
        ("claude", "Integrated"),
        ("codex", "Managed"),
        ("opencode", "Invoked"),
        *((name, "Managed") for name in ("gemini", "copilot", "qwen", "opencode-acp")),
        ("shell", "Invoked"),
    ]
    assert all(
        able["available"] or able["reason"]
        for each in agents
        for able in each["capabilities"].values()
    )


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("agent", "Agent").replace("name", "Name").replace("cautious", "Cautious"),
        CLEAN.replace("max_parallel = 2", 'max-parallel = "2"\nmodel = ""'),
        CLEAN.replace("[[agent]]", "[agent]"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(repo, saved):
    assert load(repo, saved) == load(repo, CLEAN)


def test_all_errors_are_reported_together(repo):
    text = (
        f'{CLEAN}{CLEAN}[[agent]]\nname = "b"\ncommand = "claude"\n'
        '[[agent]]\nname = "c"\nbinary = "x"\n[agent.container]\nmemry = "1g"\n'
        '[[agent]]\nname = "d"\nbinary = "x"\n[[agent.container]]\nimage = "i"\nnetwork = "host"\n'
    )
    with pytest.raises(Refused) as refusal:
        load(repo, text)

    for expected in (
        'agent "a": name: used twice',
        'agent "b": command: unknown key; did you mean binary?',
        'agent "c": container.image: missing',
        "container.memry: unknown key; did you mean memory?",
        'agent "d": container.network: host opens the sandbox',
    ):
        assert expected in refusal.value.message


@pytest.mark.parametrize(
    ("keys", "provider"),
    [
        ('binary = "/opt/claude"', "claude"),
        ('binary = "wrapper"\nhooks = "claude_code"', "claude"),
        ('binary = "claude"\nhooks = "none"', "generic"),
        ('binary = "gemba-codex-driver"\nhooks = "none"', "codex"),
        ('binary = "zsh"\nargs = ["-l"]', "shell"),
        ('binary = "sh"\nargs = ["agent.sh"]', "generic"),
        ('binary = "codex"', "codex"),
        ('binary = "codex"\nargs = ["exec", "{{prompt}}"]', "generic"),
        ('binary = "aider"', "generic"),
    ],
)
def test_the_provider_follows_the_binary_and_hooks_never_the_name(repo, keys, provider):
    assert load(repo, f'[[agent]]\nname = "claude"\n{keys}\n')[0].provider == provider


def test_the_prompt_joins_the_guidance_the_mode_the_epic_and_the_bead(repo):
    modes = "\ufeff## Balanced\r\nBe brief.\r\n## Cautious\r\nAsk first.\r\n## dangerous\r\nGo.\r\n"
    repo.write({".gemba/guardrails.md": "Never push.", ".gemba/interaction_profile.md": modes})
    bead = Bead(
        {
            "id": "a-1.1",
            "title": "Add it",
            "acceptance_criteria": "It adds.",
            "dependencies": [{"depends_on_id": "a-1", "type": "parent-child"}],
        }
    )
    epic = Bead({"id": "a-1", "title": "Sums", "issue_type": "epic", "description": "All sums."})

    prompt = compose_prompt(
        repo.project, load(repo, CLEAN)[0], bead, Graph([bead, epic]), "pytest -q"
    )

    for part in ("Add it", "It adds.", "All sums.", "Never push.", "Ask first.", "pytest -q"):
        assert part in prompt
    assert "Be brief." not in prompt and "Go." not in prompt


@pytest.mark.parametrize(
    ("text", "cause"),
    [('[[agent]]\nname\xa0= "a"\n', "no-break space"), ("```toml\n[[agent]]\n```\n", "``` lines")],
)
def test_what_comes_along_from_a_web_page_is_named(repo, text, cause):
    with pytest.raises(Refused) as refusal:
        load(repo, text)
    assert cause in refusal.value.fix


def test_a_name_is_the_same_in_either_unicode_form(repo):
    load(repo, '[[agent]]\nname = "cafe\u0301"\nbinary = "aider"\n')
    assert choose_profile(repo.project, "Caf\xe9").binary == "aider"


def with_fallbacks(**lists):
    table = '[[agent]]\nname = "{}"\nbinary = "x"\nfallback = {}\n'
    return "".join(table.format(*each) for each in lists.items())


def test_a_fallback_is_found_in_any_letter_case_and_needs_no_brackets(repo):
    profiles = load(repo, with_fallbacks(a='["B", "c"]', b='"C"', c="[]"))
    assert [each.fallback for each in profiles] == [["b", "c"], ["c"], []]


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"a": ["codex"], "b": []}, 'fallback: this file has no agent "codex"; it has a, b'),
        ({"a": ["A"]}, 'agent "a": fallback: names the agent itself'),
        ({"a": ["b", "B"], "b": []}, '"b" is listed twice'),
        ({"a": [1]}, 'agent "a": fallback'),
    ],
)
def test_a_fallback_that_leads_nowhere_is_an_error(repo, lists, expected):
    with pytest.raises(Refused) as refusal:
        load(repo, with_fallbacks(**lists))
    assert expected in refusal.value.message
