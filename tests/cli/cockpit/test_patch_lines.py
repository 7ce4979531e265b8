"""Line numbers and comments, on patches that git wrote."""

from rich.cells import cell_len

from gemba_tasks.cli.cockpit.drafts import Drafts
from gemba_tasks.cli.cockpit.patch_lines import feedback, parse, place_of, split_place, wrapped
from gemba_tasks.scm.git import git


def test_each_line_has_its_number_in_the_file_whatever_it_looks_like(repo):
    middle = [f"same {n}" for n in range(20)]
    before = ["-- a comment", "@@ -1 +1 @@", *middle, "form\ffeed", "last"]
    after = ["++ more", "diff --git a b", "", "@@ -1 +1 @@", *middle, "form\ffeed", "end\r"]
    repo.commit({"a.sql": "\n".join(before)})
    repo.commit({"a.sql": "\n".join(after)})

    lines = parse(git(repo.path, "diff", "HEAD~"))

    assert [each.text for each in lines if each.sign == "-"] == ["-- a comment", "last"]
    assert [each.text for each in lines if each.sign == "+"] == [*after[:3], "end\r"]
    assert all(after[each.new - 1] == each.text for each in lines if each.sign in "+ ")
    assert all(before[each.old - 1] == each.text for each in lines if each.sign in "- ")
    assert lines[-1].text == "No newline at end of file"


def test_long_lines_wrap_whole_and_what_is_invisible_is_spelled_out():
    for text in ("word " * 50, "漢字é" * 50):
        pieces = wrapped(text, 21)
        assert "".join(pieces) == text and max(map(cell_len, pieces)) <= 21
    assert wrapped("a\x1b[2J\u202eb\r", 80) == [r"a\x1b[2J\u202eb\r"]
    assert wrapped("", 80) == [""]


def test_comments_name_their_file_and_line_in_order():
    _, removed, added = parse("@@ -9 +10 @@\n-tea 3\n+tea 300\n")
    comments = {
        place_of("b:1", None): "Delete this file.",
        place_of("a b.txt", added): "Too dear.\nMake it 4.\n",
        place_of("a b.txt", added._replace(new=2)): "Here too.",
        place_of("c\nd", removed): "Keep this.",
    }

    assert [*map(split_place, comments)] == [
        ("b:1", 0),
        ("a b.txt", 10),
        ("a b.txt", 2),
        (r"c\nd", 10),
    ]
    assert feedback(comments, "Nearly.\n").split("\n\n") == [
        "Nearly.",
        "a b.txt:2: Here too.\n(The line was: tea 300)",
        "a b.txt:10: Too dear.\nMake it 4.\n(The line was: tea 300)",
        "b:1: Delete this file.",
        "c\\nd:10: Keep this.\n(The removed line 9 was: tea 3)",
    ]


def test_sending_forgets_only_the_drafts_that_were_sent_as_they_are(repo):
    one, other = (Drafts(repo.project, "comments-../a") for _ in range(2))
    one.keep("first", "sent")
    one.keep("second", "sent")
    sent = one.read()
    other.keep("second", "changed meanwhile")
    other.keep("third", "new")

    one.drop(sent)

    assert one.read() == {"second": "changed meanwhile", "third": "new"}
