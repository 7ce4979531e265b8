"""Reading a plan in Markdown."""

import pytest

from gemba_tasks.beads.outline import decode_plan, read_outline
from gemba_tasks.core.errors import Refused

PLAN = """\
# Checkout

Prices are in cents.

## Cart API

Return the items:

```sh
# Not a heading
After: no blocker
```

### Acceptance criteria

- An empty cart is `[]`.

### Notes

Be quick.

## Tax, fees and tips

After: cart api

## Cart view

After: Tax, fees and tips, Cart API

Done when: it shows the total.
"""


def shape(text, **options):
    outline = read_outline(text, "plan.md", **options)
    return {
        item.title: [each if isinstance(each, str) else each.title for each in item.after]
        for item in outline.items
    }


@pytest.mark.parametrize(
    "data",
    [
        PLAN.encode(),
        PLAN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAN.replace("\n", "\r").encode("utf-16"),
        f"\n---\nauthor: me\n---\n{PLAN}".encode(),
        PLAN.replace("# Checkout", "Checkout\n===").replace("## Cart API", "Cart API\n--").encode(),
        PLAN.replace("## Cart view", "<!--\n## Hidden\n-->\n##\xa0**Cart view** ##").encode(),
        "".join(f"    {line}\n" for line in PLAN.splitlines()).encode(),
    ],
    ids=["plain", "windows", "utf-16", "front matter", "setext", "comment", "indented"],
)
def test_a_plan_is_read_however_it_was_saved(data):
    text = decode_plan(data, "plan.md")
    outline = read_outline(text, "plan.md")
    api, _, view = outline.items
    assert (outline.epic.title, outline.epic.description) == ("Checkout", "Prices are in cents.")
    assert shape(text) == {
        "Cart API": [],
        "Tax, fees and tips": ["Cart API"],
        "Cart view": ["Tax, fees and tips", "Cart API"],
    }
    assert api.description == (
        "Return the items:\n\n```sh\n# Not a heading\nAfter: no blocker\n```\n\n"
        "### Notes\n\nBe quick."
    )
    assert api.acceptance == "- An empty cart is `[]`."
    assert (view.description, view.acceptance) == ("", "it shows the total.")


@pytest.mark.parametrize(
    "after",
    [
        "**After:** One, Two",
        "**After**: *One* and `Two`.",
        "- AFTER: one; two",
        "> _Depends on:_ [One](#one), “Two”",
        "After: One,\nTwo",
        "After:\n\n- One\n- Two",
        "- After:\n  - One\n  - Two",
        "After: One\nAfter: Two, none",
        "After: One, Two\n---",
        "After: 1, step 2",
    ],
)
def test_blockers_are_read_as_people_write_them(after):
    outline = read_outline(f"# E\n## 1. One\n## 2. Two: more\n## C\n{after}\n\nText", "plan.md")
    assert list(outline.items[2].after) == outline.items[:2]
    assert outline.items[2].description == "Text"


def test_a_list_gives_a_bead_for_each_top_level_item():
    text = """\
# Epic
Intro.

1. [x] Rename `a_b` in __init__
2. [ ] **API**: returns items
   - nested
     - deeper
   - After: 1
3. View (after: API)
4. Docs
After: View

After: API
- After: app-7

Outro.
"""
    outline = read_outline(text, "plan.md", ["app-7"])
    assert shape(text, bead_ids=["app-7"]) == {
        "Rename `a_b` in __init__": [],
        "API": ["Rename `a_b` in __init__"],
        "View": ["API"],
        "Docs": ["View", "API", "app-7"],
    }
    assert [item.done for item in outline.items] == [True, False, False, False]
    assert outline.items[1].description == "returns items\n- nested\n  - deeper"
    assert outline.epic.description.split() == ["Intro.", "Outro."]


@pytest.mark.parametrize(
    ("text", "title", "epic"),
    [
        ("# E\n## Context\nWhy\n## A\n## B", "", "E"),
        ("# E\n## Risks\n- Why\n## Tasks\n- A\n- B", "", "E"),
        ("# E\nWhy\n## Steps\n### A\n### B", "", "E"),
        ("# E\n- A\n- B\n## Notes\nWhy", "", "E"),
        ("# E\n## Overview\nWhy\n## Implementation Steps\n### A\n### B\n## Later", "", "E"),
        ("# E\nWhy\n# A\n# B", "", "E"),
        ("# E\nWhy\n### A\n## B", "", "E"),
        ("---\ntitle: 'E'\n---\nWhy\n## A\n## B", "", "E"),
        ("Why\r\n### A\r\n### B", "Issue", "Issue"),
        ("# E\nWhy\n- [ ] A\n- [ ] B", "Issue", "Issue"),
    ],
)
def test_the_beads_are_told_from_the_rest(text, title, epic):
    outline = read_outline(text, "plan.md", title=title)
    assert [item.title for item in outline.items] == ["A", "B"]
    assert outline.epic.title == epic and "Why" in outline.epic.description


def test_an_issue_in_prose_is_one_bead():
    outline = read_outline("Before: slow\nAfter: fast", "issue", title="Speed up")
    assert [item.title for item in outline.items] == ["Speed up"]
    assert outline.epic.description == "Before: slow\nAfter: fast"


def test_the_longest_title_is_meant_unless_quoted():
    text = '# E\n- A\n- B\n- A, B\n  After: A, B\n- C\n  After: A, B\n- D\n  After: "A", "B"'
    assert shape(text) == {"A": [], "B": [], "A, B": ["A", "B"], "C": ["A, B"], "D": ["A", "B"]}


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("# E\n## Cart API\n## B\n\nAfter: Cart APO", 5, 'Did you mean "Cart API"'),
        ("---\na: b\n---\n# E\n- A\n  After: B\n- B\n  After: A", 8, 'line 6: "A" after "B"'),
        ("# E\n## One\n- [ ] Drop 3.7\n## Two\nAfter: Drop 3.7", 5, "Line 3 is no bead"),
        ("# E\n## A\nAfter: a", 3, "cycle"),
        ("# E\n## Tests\n## B\n## TESTS", 4, "also the title on line 2"),
        ("# E\n- UI: a\n- UI: b\n- C, after: UI", 4, "line 2 or 3"),
        ("# E\nAfter: A\n## A", 2, "belongs to no bead"),
        ("# E\n## A\n# F\n## B", 3, "one epic"),
        ("# E\n## A\n```\n## B\n", 3, "never closed"),
        ("# E\n## A\n<!--\n## B\n", 3, "never closed"),
        ("# E\n## A\n##B", 3, "Put a space"),
        ("# E\n##\n", 2, "no title"),
        ("\n# E\nOnly prose.", 2, "--agent"),
        ("- A\n- B", 1, "no heading"),
        ("", 1, "no heading"),
        ("# E\n" + "".join(f"{'  ' * depth}- A\n" for depth in range(60)), 42, "nested"),
    ],
)
def test_a_fault_names_its_line(text, line, said):
    with pytest.raises(Refused) as caught:
        read_outline(text, "plan.md")
    assert caught.value.message.startswith(f"plan.md, line {line}: ") and said in str(caught.value)


def test_what_is_too_large_or_not_unicode_is_refused():
    with pytest.raises(Refused, match="line 2: the text is not UTF-8"):
        decode_plan("# E\n## Café".encode("cp1252"), "plan.md")
    with pytest.raises(Refused, match="larger than 1 MiB"):
        decode_plan(b"x" * (1024**2 + 1), "plan.md")
