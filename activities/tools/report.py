"""Tools that write a Markdown report chapter by chapter."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

from markdown_it import MarkdownIt
from pydantic import Field

from perdure.activities.runtime.context import ActivityContext
from perdure.activities.tool_calls.function_context import get_workspace
from perdure.activities.tools.text_files import lock_workspace_for_edit, read_text, split_lines
from perdure.functions import ParamMeta, tool
from perdure.functions.workspace import Workspace

REPORT_PATH = "deep_research/report.md"
_EMPTY_REPORT_MESSAGE = "The report is empty."
_Title = Annotated[str, ParamMeta("A heading's exact text, or a path such as Methods/Data.")]


@dataclass
class _Chapter:
    title: str
    level: int
    start_line: int
    end_line: int
    """The index of the first line after its last subchapter."""

    def is_ancestor_of(self, other: _Chapter) -> bool:
        return self.start_line < other.start_line < self.end_line


class _ReportEditError(Exception):
    """A rejected request. The message becomes the tool result, and the report is not changed."""


class _MarkdownReport:
    """The lines of a report, and the chapters that its top-level `#` headings define."""

    def __init__(self, text: str) -> None:
        self.lines = [line.rstrip("\r\n") for line in split_lines(text)]
        self.chapters: list[_Chapter] = []
        for token, next_token in pairwise(MarkdownIt().disable("inline").parse(text)):
            if token.type == "heading_open" and token.markup[0] == "#" and token.level == 0:
                assert token.map
                level, start = len(token.markup), token.map[0]
                for previous_chapter in self.chapters:
                    if previous_chapter.level >= level:
                        previous_chapter.end_line = min(previous_chapter.end_line, start)
                self.chapters.append(_Chapter(next_token.content, level, start, len(self.lines)))

    def find_chapter(self, path: str, candidates: list[_Chapter] | None = None) -> _Chapter | None:
        """Resolve a title or a path such as `Methods/Data`. A title may itself contain `/`."""
        path = path.strip()
        candidates = self.chapters if candidates is None else candidates
        if exact_matches := [chapter for chapter in candidates if chapter.title == path]:
            return exact_matches[0]
        for chapter in candidates:
            subpath = path.removeprefix(chapter.title).lstrip()
            if path.startswith(chapter.title) and subpath.startswith("/"):
                descendants = [other for other in candidates if chapter.is_ancestor_of(other)]
                if descendant := self.find_chapter(subpath[1:], descendants):
                    return descendant
        return None

    def get_chapter(self, path: str) -> _Chapter:
        if chapter := self.find_chapter(path):
            return chapter
        raise _ReportEditError(
            f"The report has no chapter '{path}'; report_outline lists its headings."
        )

    def find_insertion_point(self, title: str) -> tuple[int, str]:
        """Return the line index and heading of a new chapter; see `report_create_chapter`."""
        if "|" in title:
            anchor, _, heading = title.rpartition("|")
            if anchor.strip() and not anchor.endswith("/"):
                return self.get_chapter(anchor).end_line, heading
            parent = self.get_chapter(anchor[:-1]) if anchor.strip() else None
            for chapter in self.chapters:
                if parent is None or parent.is_ancestor_of(chapter):
                    return chapter.start_line, heading
            return (parent.end_line if parent else len(self.lines)), heading
        for slash_index in (index for index in range(len(title) - 1, 0, -1) if title[index] == "/"):
            if parent := self.find_chapter(title[:slash_index]):
                return parent.end_line, title[slash_index + 1 :]
        return len(self.lines), title

    def replace_lines(self, start: int, end: int, *paragraphs: str) -> None:
        """Replace `lines[start:end]` with `paragraphs`. This does not update `chapters`."""
        parts = ("\n".join(self.lines[:start]), *paragraphs, "\n".join(self.lines[end:]))
        self.lines = "\n\n".join(part.strip("\n") for part in parts if part.strip()).split("\n")


def read_report_text(workspace: Workspace) -> str:
    """Return the report's Markdown, or an empty string if there is no report."""
    try:
        return read_text(workspace, REPORT_PATH)[0]
    except FileNotFoundError:
        return ""


def _edit_report(context: ActivityContext, apply_edit: Callable[[_MarkdownReport], str]) -> str:
    """Load, edit and save the report under the edit lock. Return the text of the tool result."""
    with lock_workspace_for_edit(context) as workspace:
        report = _MarkdownReport(read_report_text(workspace))
        try:
            confirmation = apply_edit(report)
        except _ReportEditError as error:
            return str(error)
        text = "\n".join(report.lines).strip("\n")
        workspace.write(workspace.resolve_writable(REPORT_PATH), f"{text}\n".lstrip("\n").encode())
    return confirmation


@tool(read_only=True)
def report_read(*, _activity_context: ActivityContext) -> str:
    """Read the whole report."""
    return read_report_text(get_workspace(_activity_context)) or _EMPTY_REPORT_MESSAGE


@tool(read_only=True)
def report_outline(*, _activity_context: ActivityContext) -> str:
    """List the report's headings."""
    report = _MarkdownReport(read_report_text(get_workspace(_activity_context)))
    return (
        "\n".join(report.lines[chapter.start_line] for chapter in report.chapters)
        or "The report has no headings."
    )


@tool(read_only=True)
def report_read_chapter(title: _Title, *, _activity_context: ActivityContext) -> str:
    """Read one chapter of the report, with its subchapters."""
    report = _MarkdownReport(read_report_text(get_workspace(_activity_context)))
    try:
        chapter = report.get_chapter(title)
    except _ReportEditError as error:
        return str(error)
    return "\n".join(report.lines[chapter.start_line + 1 : chapter.end_line]).strip("\n")


def report_create_chapter(
    title: str,
    level: Annotated[int, Field(ge=1, le=6)],
    content: str,
    *,
    _activity_context: ActivityContext,
) -> str:
    """Add a chapter to the report.

    Args:
        title: B adds B at the end, A/B inside chapter A, A|B after chapter A, and |B first.
        level: The heading's level; 1 is the highest.
        content: Markdown, without the heading.
    """

    def create_chapter(report: _MarkdownReport) -> str:
        line_index, heading = report.find_insertion_point(title)
        if not (heading := " ".join(heading.split())):
            raise _ReportEditError("The new chapter needs a title.")
        report.replace_lines(line_index, line_index, f"{'#' * level} {heading}", content)
        return f"Created the chapter '{heading}'."

    return _edit_report(_activity_context, create_chapter)


def report_rewrite_chapter(
    title: _Title, content: str, *, _activity_context: ActivityContext
) -> str:
    """Replace everything under a chapter's heading, subchapters included."""

    def rewrite_chapter(report: _MarkdownReport) -> str:
        chapter = report.get_chapter(title)
        report.replace_lines(chapter.start_line + 1, chapter.end_line, content)
        return f"Rewrote the chapter '{title}'."

    return _edit_report(_activity_context, rewrite_chapter)


def report_continue_chapter(
    title: _Title, content: str, *, _activity_context: ActivityContext
) -> str:
    """Add text at the end of a chapter, after its last subchapter."""

    def extend_chapter(report: _MarkdownReport) -> str:
        end = report.get_chapter(title).end_line
        report.replace_lines(end, end, content)
        return f"Continued the chapter '{title}'."

    return _edit_report(_activity_context, extend_chapter)


def report_del_chapter(title: _Title, *, _activity_context: ActivityContext) -> str:
    """Remove a chapter and its subchapters from the report."""

    def delete_chapter(report: _MarkdownReport) -> str:
        chapter = report.get_chapter(title)
        report.replace_lines(chapter.start_line, chapter.end_line)
        return f"Removed the chapter '{title}'."

    return _edit_report(_activity_context, delete_chapter)


def report_reorder_chapters(new_order: list[str], *, _activity_context: ActivityContext) -> str:
    """Put the named chapters in this order, in the places that they now take up."""

    def reorder_chapters(report: _MarkdownReport) -> str:
        chapters = [report.get_chapter(title) for title in new_order]
        original_order = sorted(chapters, key=lambda chapter: chapter.start_line)
        if any(second.start_line < first.end_line for first, second in pairwise(original_order)):
            raise _ReportEditError(
                "Name each chapter once, and none that lies inside another named one."
            )
        chapter_lines = [
            report.lines[chapter.start_line : chapter.end_line] for chapter in chapters
        ]
        for slot, lines in reversed(list(zip(original_order, chapter_lines, strict=True))):
            report.lines[slot.start_line : slot.end_line] = lines + ([""] if lines[-1] else [])
        return "Reordered the chapters."

    return _edit_report(_activity_context, reorder_chapters)
