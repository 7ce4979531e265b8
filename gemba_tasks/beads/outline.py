"""Reading a plan in Markdown: its epic, its beads, and which come after which.

docs/plans.md states the format. A bead's text is cut from the file's own lines, so it stays as
it was written. Lines are counted from 0, except in messages.
"""

import graphlib
import json
import math
import re
import textwrap
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token

from gemba_tasks.beads.contract import MAX_TITLE
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.text import first_few, one_line, printable

MAX_PLAN_BYTES = 1024 * 1024
MAX_NESTING = 40

# Each level of a list is two levels of tokens, and the parser drops what lies past its limit.
_BLOCKS = MarkdownIt("commonmark", {"maxNesting": 2 * MAX_NESTING + 8}).disable("inline")
_INLINE = MarkdownIt("commonmark")
_FRONT_MATTER = re.compile(r"\s*(---|\+\+\+) *\n[\w-]+ ?[:=].*?\n\1 *(?=\n|\Z)", re.S)
_LABEL = r"[*_]{{0,3}}(?:{})[*_]{{0,3}} ?[:\uff1a](?:[*_]{{1,3}}(?!\S))?(?P<rest>.*)"
_AFTER = re.compile(_LABEL.format("after|depends on|blocked by"), re.I)
_AFTER_A_TITLE = re.compile(r"(?:[.,;] | [-\u2013\u2014] | \()" + _LABEL.format("after"), re.I)
_ACCEPTANCE = re.compile(_LABEL.format("acceptance|acceptance criteria|done when"), re.I)
_BULLET = re.compile(r" *(?:[-*+]|\d+[.)]) ")
_CHECKBOX = re.compile(r"\[([ xX]?)\] +")
_BOLD_LEAD = re.compile(r"(\*\*[^*]+\*\*)(?:(?<=[:.]\*\*)|:| [-\u2013\u2014]) (.*)")
_NUMBERED = re.compile(r"(?:step |task )?(\d+)(?:[.):]| [-\u2013\u2014]) (.+)")
_SEPARATOR = re.compile(r"([,;\uff0c\u3001](?: and )?| and )", re.I)
_NOTHING = ("", "-", "\u2014", "none", "nothing", "n/a")
_WORK = ("tasks", "steps", "beads", "todo", "to do", "implementation steps", "implementation plan")
_BACKGROUND = (
    *("context", "background", "overview", "summary", "goal", "goals", "non-goals"),
    *("out of scope", "notes", "risks", "open questions", "references"),
)
_SHAPE = "Begin with a heading for the epic. Give each bead a section or a list item under it."


@dataclass(eq=False)
class Item:
    """A bead of the plan, or its epic."""

    title: str
    line: int
    description: str = ""
    acceptance: str = ""
    done: bool = False
    number: str = ""
    """Its number in an ordered list."""
    after: dict[Item | str, int] = field(default_factory=dict)
    """Its blockers, each with the line that names it: items, and the ids of other beads."""


@dataclass(frozen=True)
class Outline:
    epic: Item
    items: list[Item]


def decode_plan(data: bytes, source: str) -> str:
    if len(data) > MAX_PLAN_BYTES:
        raise Refused("file_too_large", f"{source} is larger than 1 MiB.", "Split it into epics.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        message = f"{source}, line {line}: the text is not UTF-8."
        raise Refused("not_utf8", message, "Save it as UTF-8.") from error


def read_outline(
    text: str, source: str, bead_ids: Collection[str] = (), title: str = ""
) -> Outline:
    """Read a plan. With a `title`, as an issue has, it needs no heading, and may be one bead."""
    page = _Page(text, source)
    epic_title, heading, headings = page.epic_heading(title)
    parts = page.beads_under(headings, heading.body)
    if not parts and not title:
        fix = f'{_SHAPE}\nOr have them drafted, with --agent NAME.\nFor one task:  gemba run "TEXT"'
        raise page.refusal(heading.start, "the plan has no beads", fix)
    epic = Item(one_line(epic_title, MAX_TITLE), heading.start)
    taken = {line for part in parts for line in range(part.start, part.stop)}
    own = [line for line in range(len(page.lines)) if line not in taken]
    for line, _ in page.after_lines(own) if parts else ():
        raise page.refusal(line, "this belongs to no bead", "Move it under the bead that waits.")
    epic.description = page.text_of(own)
    named = dict(map(page.item_of, parts)) or {Item(epic.title, epic.line): []}
    titles = _Titles(page, [*named], bead_ids)
    if not epic.title:
        raise page.refusal(epic.line, "the epic has no title", _SHAPE)
    for item, lines in named.items():
        item.after = {each: line for line, said in lines for each in titles.find(said, item, line)}
    _require_no_cycle(page, [*named])
    return Outline(epic, [*named])


def name_of(title: str) -> str:
    """Reduce a title to what stays the same however it is typed."""
    plain = unicodedata.normalize("NFKC", title).casefold().replace("\u2019", "'")
    return " ".join(re.sub("[*`]", "", plain).split()).strip("\"'\u2018\u201c\u201d_.: ")


@dataclass
class _Part:
    """A section or a list item: its title from `start`, then its text from `body` until `stop`."""

    title: str
    start: int
    body: int
    stop: int = 0
    level: int = 0
    """Of its heading. A list item has none."""
    number: str = ""


class _Page:
    """The lines of a plan, and what Markdown makes of each."""

    def __init__(self, text: str, source: str) -> None:
        self.source = source
        text = re.sub("\r\n?", "\n", text).replace("\xa0", " ").replace("\ufeff", "")
        text = textwrap.dedent(printable(text))
        front = found[0] if (found := _FRONT_MATTER.match(text)) else ""
        named = re.search(r"(?mi)^title ?[:=](.*)", front)
        self.title = named[1].strip().strip("\"'") if named else ""
        text = "\n" * front.count("\n") + text[len(front) :]
        self.lines = text.split("\n")
        self.headings: dict[int, _Part] = {}
        self.bullets: list[_Part] = []
        self.prose: dict[int, str] = {}
        """Each line of a paragraph, without the marks of its list or quotation."""
        self.left_out: set[int] = set()
        """The lines that go into no bead's text."""
        tokens = _BLOCKS.parse(text)
        for before, token in zip([*tokens[:1], *tokens], tokens, strict=False):
            if token.map:
                self._note(before, token, *token.map)

    def refusal(self, line: int, cause: str, fix: str, code: str = "bad_plan") -> Refused:
        return Refused(code, f"{self.source}, line {line + 1}: {cause}.", fix)

    def epic_heading(self, title: str) -> tuple[str, _Part, list[_Part]]:
        """Return the epic's title, its heading, and the headings under it."""
        title, headings = title or self.title, list(self.headings.values())
        tops = [each for each in headings if each.level == 1]
        if title and not (tops and tops == headings[:1]):
            return title, _Part(title, 0, 0), headings
        if not headings:
            raise self.refusal(0, "the plan has no heading", _SHAPE)
        first, *rest = headings
        for each in rest if rest and rest[0].level > first.level else ():
            if each.level <= first.level:
                fix = "A plan is one epic. Add a # to make this a bead, or move it to another file."
                raise self.refusal(each.start, "this heading is not under the epic's", fix)
        self.left_out.update(range(first.start, first.body))
        return _plain(first.title) if title == self.title else title, first, rest

    def beads_under(self, headings: list[_Part], start: int) -> list[_Part]:
        """Find the beads: in a section such as "Tasks", or the sections, or else the list items."""
        sections = _outermost(headings, len(self.lines))
        listed = []
        for section in (each for each in sections if name_of(each.title) in _WORK):
            inner = _between(headings, section.body, section.stop)
            parts = _outermost(inner, section.stop) or self._bullets(section.body, section.stop)
            self.left_out.update(range(section.start, section.body) if parts else ())
            listed += parts
        return (
            listed
            or [each for each in sections if name_of(each.title) not in _BACKGROUND]
            or self._bullets(start, sections[0].start if sections else len(self.lines))
        )

    def item_of(self, part: _Part) -> tuple[Item, list[tuple[int, str]]]:
        """Return the bead, and each of its lines that names blockers."""
        lines, title, lead = range(part.body, part.stop), part.title, ""
        after = list(self.after_lines(lines))
        if box := _CHECKBOX.match(title):
            title = title[box.end() :]
        if tail := _AFTER_A_TITLE.search(title):
            closing = ")" if tail[0].startswith(" (") else ""
            after.insert(0, (part.start, tail["rest"].rstrip(". ").removesuffix(closing)))
            title = title[: tail.start()]
        if bold := _BOLD_LEAD.match(title):
            title, lead = bold[1], bold[2]
        elif len(title) > MAX_TITLE:
            lead = title
        item = Item(
            one_line(_plain(title[: 4 * MAX_TITLE]), MAX_TITLE).rstrip(":"),
            part.start,
            number=part.number,
        )
        item.done = bool(box and box[1].strip())
        criteria = self._criteria(lines)
        text = self.text_of(line for line in lines if line not in criteria)
        item.description = f"{lead}\n{text}".strip("\n")
        if criteria and (label := _ACCEPTANCE.match(self.prose.get(criteria.start, ""))):
            item.acceptance = f"{label['rest'].strip()}\n{self.text_of(criteria[1:])}".strip("\n")
        elif criteria:
            item.acceptance = self.text_of(range(self.headings[criteria.start].body, criteria.stop))
        return item, after

    def after_lines(self, lines: Iterable[int]) -> Iterator[tuple[int, str]]:
        """Take the lines that name blockers out of the text, and yield what each says."""
        column, goes_on = math.inf, False
        for line in lines:
            text, bullet = self.prose.get(line, ""), _BULLET.match(self.lines[line])
            if label := _AFTER.match(text):
                text = label["rest"].strip()
                # With nothing after the colon, the names are in a list below.
                column = math.inf if text else bullet.end() if bullet else 0
            elif not (text and (goes_on or (bullet and bullet.end() > column))):
                column = math.inf if self.lines[line].strip() else column
                goes_on = False
                continue
            goes_on = text.endswith(",")
            self.left_out.add(line)
            yield line, text

    def text_of(self, lines: Iterable[int]) -> str:
        text = "\n".join(self.lines[line] for line in lines if line not in self.left_out)
        return textwrap.dedent(text).rstrip().lstrip("\n")

    def _criteria(self, lines: range) -> range:
        """Find a bead's acceptance criteria, which last until the next heading."""
        for start in lines:
            heading = self.headings.get(start)
            if _ACCEPTANCE.match(f"{heading.title}:" if heading else self.prose.get(start, "")):
                later = (line for line in range(start + 1, lines.stop) if line in self.headings)
                return range(start, next(later, lines.stop))
        return range(0)

    def _bullets(self, start: int, stop: int) -> list[_Part]:
        """Return the top-level list items, each with the `After:` lines right under it."""
        parts = []
        for part in _between(self.bullets, start, stop):
            first = next((at for at in range(part.start, part.stop) if at in self.prose), None)
            if first is not None and not _AFTER.match(self.prose[first]):
                part.title, part.body = self.prose[first], first + 1
                while part.stop < stop and (
                    _AFTER.match(self.prose.get(part.stop, "")) or not self.lines[part.stop].strip()
                ):
                    part.stop += 1
                parts.append(part)
        return parts

    def _note(self, before: Token, token: Token, start: int, stop: int) -> None:
        text = token.content
        if token.level > 2 * MAX_NESTING + 2:
            raise self.refusal(start, f"this is nested over {MAX_NESTING} deep", "Flatten it.")
        if token.type == "fence" and not token.level:
            if stop - start < 2 or not self.lines[stop - 1].lstrip().startswith(token.markup):
                fix = f"End it with a line of {token.markup}"
                raise self.refusal(start, "this code block is never closed", fix)
        elif token.type == "html_block" and text.lstrip().startswith("<!--"):
            if "-->" not in text:
                raise self.refusal(start, "this comment is never closed", "End it with -->")
            self.left_out.update(range(start, stop) if text.rstrip().endswith("-->") else ())
        elif token.type == "list_item_open" and token.level == 1:
            self.bullets.append(_Part("", start, start, stop, number=token.info))
        elif token.type == "inline":
            self._note_text(before, [line.strip() for line in text.split("\n")], start)

    def _note_text(self, opening: Token, lines: list[str], start: int) -> None:
        stop = opening.map[1] if opening.map else start
        # A rule right under an `After:` makes a heading of its paragraph, which was not meant.
        if opening.type == "heading_open" and not (opening.level or any(map(_AFTER.match, lines))):
            self.headings[start] = _Part(" ".join(lines), start, stop, level=int(opening.tag[1]))
            return
        self.left_out.update(range(start + len(lines), stop))
        for line, text in enumerate(lines, start):
            self.prose[line] = text
            if re.match(r"#{2,6}[^\s#]", text):
                raise self.refusal(line, "this is no heading", "Put a space after the # signs.")


class _Titles:
    """Finds the beads that an `After:` names."""

    def __init__(self, page: _Page, items: list[Item], bead_ids: Collection[str]) -> None:
        self.page = page
        self.ids = {name_of(each): each for each in bead_ids}
        self.exact: dict[str, Item] = {}
        self.short: dict[str, list[Item]] = defaultdict(list)
        for item in items:
            if not (name := name_of(item.title)):
                raise page.refusal(item.line, "this bead has no title", "Give it one.")
            if (first := self.exact.setdefault(name, item)) is not item:
                cause = f'"{one_line(item.title)}" is also the title on line {first.line + 1}'
                raise page.refusal(item.line, cause, "Give each bead a title of its own.")
            numbered = _NUMBERED.fullmatch(name)
            number, words = numbered.groups() if numbered else (item.number, name)
            lead = re.split(r": | [-\u2013\u2014] ", words)[0]
            numbers = [each + number for each in ("", "#", "step ", "task ") if number]
            for short in {words, lead, *numbers}:
                self.short[short].append(item)
        self.most_pieces = max(len(_SEPARATOR.split(each)) for each in self.exact)

    def find(self, said: str, waiting: Item, line: int) -> Iterator[Item | str]:
        """Split a list of titles, which may hold commas themselves. The longest title wins."""
        pieces, start = _SEPARATOR.split(_plain(said)), 0
        while start < len(pieces):
            for stop in range(min(start + self.most_pieces, len(pieces)), start, -2):
                found = self._named(name_of("".join(pieces[start:stop])), line)
                if found and (found is not waiting or stop == start + 1):
                    yield found
                    break
            else:
                if name_of(pieces[start]) not in _NOTHING:
                    raise self._unknown(pieces[start], line)
            start = stop + 1

    def _named(self, name: str, line: int) -> Item | str | None:
        found = [self.exact[name]] if name in self.exact else self.short.get(name, [])
        if len(found) > 1:
            lines = " or ".join(first_few([str(each.line + 1) for each in found], 5))
            cause = f'"{one_line(name)}" could be the bead on line {lines}'
            raise self.page.refusal(line, cause, "Write its whole title.")
        return found[0] if found else self.ids.get(name)

    def _unknown(self, typed: str, line: int) -> Refused:
        import difflib

        near = difflib.get_close_matches(name_of(typed)[:100], list(self.exact)[:2000], 1)
        fix = f'Did you mean "{one_line(self.exact[near[0]].title)}"?\n' if near else ""
        starts = {*self.page.headings, *(each.start for each in self.page.bullets)}
        others = sorted(starts - {line, *(each.line for each in self.exact.values())})
        for at in [at for at in others if name_of(typed) in name_of(self.page.lines[at])][:1]:
            fix += f'Line {at + 1} is no bead. A section called "Tasks" can say which are.\n'
        fix += "After: takes titles from this plan, or the ids of beads, with commas between."
        cause = f'no bead is called "{one_line(typed)}"'
        return self.page.refusal(line, cause, fix, "unknown_blocker")


def _between(parts: list[_Part], start: int, stop: int) -> list[_Part]:
    first, last = (bisect_left(parts, at, key=lambda part: part.start) for at in (start, stop))
    return parts[first:last]


def _outermost(headings: list[_Part], stop: int) -> list[_Part]:
    """Return the sections that lie inside no other."""
    sections: list[_Part] = []
    for heading in headings:
        if not sections or heading.level <= sections[-1].level:
            sections.append(heading)
    for section, end in zip(sections, [*(each.start for each in sections[1:]), stop], strict=False):
        section.stop = end
    return sections


def _plain(text: str) -> str:
    """Drop the links and the emphasis of a line. Code keeps its marks, and so does `__init__`."""
    words = []
    for token in _INLINE.parseInline(text)[0].children or ():
        marks = token.markup if token.type == "code_inline" or token.markup == "__" else ""
        words.append(f"{marks}{token.content}{marks if token.content else ''}")
    return "".join(words)


def _require_no_cycle(page: _Page, items: list[Item]) -> None:
    graph = {item: [each for each in item.after if isinstance(each, Item)] for item in items}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        steps = [(item.after[before], item, before) for item, before in pairwise(cycle)]
        told = [
            f'line {at + 1}: "{one_line(a.title)}" after "{one_line(b.title)}"'
            for at, a, b in steps
        ]
        fix = "\n".join(["Remove one of these:", *(f"  {each}" for each in first_few(told, 20))])
        cause = "these beads wait for each other, in a cycle"
        raise page.refusal(max(at for at, _, _ in steps), cause, fix, "bead_cycle") from None
