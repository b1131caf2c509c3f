"""Renders untrusted Markdown as HTML, unless that would change what the text says.

People approve what they see. A text that cannot be formatted faithfully is shown verbatim.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import count

from markdown_it import MarkdownIt
from markdown_it.token import Token

_MAX_RENDERED_CHARACTERS = 500_000
_MARKUP_PATTERN = re.compile(r"[\s*#>|=:`~\[\]()<.-]")
"""The characters that Markdown may consume. Every other character must stay visible."""
_DATA_PATTERN = re.compile(r"""\s*(\{|\[\s*[\[{"\]]|\[[^a-zA-Z]*\]\s*$|"|<)""")
"""The start of JSON or XML."""
_OPERATOR_LINE_PATTERN = re.compile(
    r"^[ \t>]*(\+ |[-*] [^\w\n]*\d[^a-zA-Z\n]*$|>\s*[=$€£\d]|>>>)", re.MULTILINE
)
"""A line such as `- 20` or `> 5 kg`, whose operator would become a bullet or a quotation."""
_BEFORE_EMPHASIS = re.compile(r"""[\s(\["'“‘—]|^$""")
_AFTER_EMPHASIS = re.compile(r"""[\s)\]"'”’—]|[.,;:!?]+(?![\w/*])|$""")
_EMPHASIS_START = frozendict(
    {"*": re.compile(r"""[^\W\d_]|["“]"""), "**": re.compile(r"""[^\W_]|["“($€£]""")}
)

# Each disabled rule drops or replaces characters, and an image would be fetched from another site.
_markdown = MarkdownIt("js-default", {"breaks": True}).disable(
    ["image", "reference", "escape", "entity", "strikethrough"]
)
_markdown.validateLink = lambda url: url.lower().startswith(("http://", "https://", "mailto:"))  # type: ignore[method-assign]


def render_markdown(text: str) -> str | None:
    """Render `text` as HTML with any raw HTML escaped.

    Returns:
        The HTML, or None if `text` must be shown verbatim: it is data, it is too long, or
        formatting would lose a word, number, operator or indentation.
    """
    if len(text) > _MAX_RENDERED_CHARACTERS or _DATA_PATTERN.match(text):
        return None
    tokens = _markdown.parse(text)
    lines = re.split(r"\r\n?|\n", text)
    if any(_is_block_ambiguous(token, lines) for token in tokens):
        return None
    tokens = [shown for token in tokens for shown in _expose_hidden_text(token)]
    visible_text = "".join(_iterate_visible_text(tokens))
    if _MARKUP_PATTERN.sub("", visible_text) != _MARKUP_PATTERN.sub("", text):
        return None
    return str(_markdown.renderer.render(tokens, _markdown.options, {}))


def _is_block_ambiguous(token: Token, lines: Sequence[str]) -> bool:
    if not token.map:
        return False
    start, end = token.map
    match token.type:
        case "list_item_open" | "blockquote_open":
            return bool(_OPERATOR_LINE_PATTERN.match(lines[start]))
        case "paragraph_open" if token.level == 0:  # indentation, as in code or YAML
            return any(line[:1].isspace() for line in lines[start + 1 : end])
        case "table_open":
            cell_counts = [line.strip().strip("|").count("|") for line in lines[start:end]]
            return max(cell_counts) > cell_counts[1]
    return False


def _expose_hidden_text(token: Token) -> Iterator[Token]:
    """Yield the tokens that show `token` with its fence label, link targets and operators."""
    if token.type == "fence" and token.info.strip():
        yield Token("label_open", "small", 1)
        yield Token("inline", "", 0, children=[Token("text", "", 0, content=token.info)])
        yield Token("label_close", "small", -1)
    elif token.children:
        _restore_operators(token.children)
        token.children = list(_append_link_targets(token.children))
    yield token


def _restore_operators(tokens: list[Token]) -> None:
    """Turn emphasis back into text unless it wraps whole words, as `2*3*4` and `/*/a/*` do not."""
    open_indexes = []
    for index, token in enumerate(tokens):
        if token.type in ("em_open", "strong_open"):
            open_indexes.append(index)
        elif token.type in ("em_close", "strong_close"):
            start = open_indexes.pop()
            if not _is_word_emphasis(tokens, start, index):
                tokens[start] = tokens[index] = Token("text", "", 0, content=token.markup)


def _is_word_emphasis(tokens: Sequence[Token], start: int, end: int) -> bool:
    start_pattern = _EMPHASIS_START.get(tokens[start].markup)  # `__init__` is not emphasis
    first_text = next((t.content for t in tokens[start + 1 : start + 5] if t.content), "")
    previous_text = tokens[start - 1].content[-1:] if start else ""
    next_text = tokens[end + 1].content if end + 1 < len(tokens) else ""
    return bool(
        start_pattern
        and start_pattern.match(first_text)
        and _BEFORE_EMPHASIS.match(previous_text)
        and _AFTER_EMPHASIS.match(next_text)
    )


def _append_link_targets(tokens: Sequence[Token]) -> Iterator[Token]:
    target = ""
    for token in tokens:
        yield token
        if token.type == "link_open":
            target = str(token.attrs["href"])
        elif token.type == "link_close" and token.markup != "autolink":
            yield Token("text", "", 0, content=f" ({target})")


def _iterate_visible_text(tokens: Sequence[Token]) -> Iterator[str]:
    """Yield the text as a browser shows it, which numbers list items consecutively."""
    counters: list[Iterator[int]] = []
    for token in tokens:
        if token.type == "ordered_list_open":
            counters.append(count(int(token.attrs.get("start", 1))))
        elif token.type == "ordered_list_close":
            counters.pop()
        elif token.type == "list_item_open" and token.info:
            yield str(next(counters[-1]))
        elif token.type == "inline":
            yield from (child.content for child in token.children or ())
        else:
            yield token.content
