"""The tool that converts the Markdown report to PDF with Typst."""

from pathlib import Path
from tempfile import TemporaryDirectory

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
lazy import typst

from perdure.activities.runtime.context import ActivityContext
from perdure.activities.tool_calls.function_context import get_workspace
from perdure.activities.tools.report import read_report_text
from perdure.functions.chatdev import AttachmentRecord, AttachmentRef

_PDF_PATH = "deep_research/report.pdf"
_PREAMBLE = '#set page(paper: "a4", numbering: "1")\n#show link: set text(blue)\n'
_TYPST_FUNCTIONS = frozendict(strong="strong", em="emph", s="strike", th="strong")
_CONSTANT_MARKUP = frozendict(softbreak=" ", hardbreak="#linebreak()", hr="#line(length: 100%)\n\n")


def report_export_pdf(*, _activity_context: ActivityContext) -> AttachmentRecord:
    """Turn the report into a PDF file."""
    workspace = get_workspace(_activity_context)
    if not (text := read_report_text(workspace)).strip():
        raise FileNotFoundError("there is no report yet; create a chapter first")
    tree = SyntaxTreeNode(MarkdownIt("js-default").parse(text))
    with TemporaryDirectory() as directory:
        source_path = Path(directory, "report.typ")
        source_path.write_text(_PREAMBLE + _render_node(tree), encoding="utf-8")
        pdf = typst.compile(source_path)
    workspace.write(workspace.resolve_writable(_PDF_PATH), pdf)
    return AttachmentRecord(AttachmentRef(_PDF_PATH, "application/pdf", local_path=_PDF_PATH))


def _quote_string(text: object) -> str:
    """Return a Typst string literal. Quoting prevents report text from running as Typst code."""
    return '"' + str(text).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _render_node(node: SyntaxTreeNode) -> str:
    """Convert a Markdown syntax node to Typst markup."""
    if node.type in _CONSTANT_MARKUP:
        return _CONSTANT_MARKUP[node.type]
    if node.type == "text":
        return f"#({_quote_string(node.content)})"
    if node.type == "code_inline":
        return f"#raw({_quote_string(node.content)})"
    if node.type in ("fence", "code_block"):
        return f"#raw({_quote_string(node.content.rstrip())}, block: true)\n\n"
    if node.type == "table":
        rows = [row for section in node.children for row in section.children]
        cells = ", ".join(f"[{_render_node(cell)}]" for row in rows for cell in row.children)
        return f"#table(columns: {len(rows[0].children)}, {cells})\n\n"
    if node.type in ("bullet_list", "ordered_list"):
        call_prefix = (
            "list(" if node.type == "bullet_list" else f"enum(start: {node.attrs.get('start', 1)}, "
        )
        items = ", ".join(f"[{_render_node(item)}]" for item in node.children)
        return f"#{call_prefix}{items})\n\n"
    return _wrap_children(node, "".join(map(_render_node, node.children)))


def _wrap_children(node: SyntaxTreeNode, child_markup: str) -> str:
    """Apply the formatting of `node` to `child_markup`. An image is reduced to its alt text."""
    if node.type == "heading":
        return f"#heading(level: {node.tag[1]})[{child_markup}]\n\n"
    if node.type == "blockquote":
        return f"#quote(block: true)[{child_markup}]\n\n"
    if node.type == "link" and node.attrs["href"]:
        return f"#link({_quote_string(node.attrs['href'])})[{child_markup}]"
    if node.type in _TYPST_FUNCTIONS:
        return f"#{_TYPST_FUNCTIONS[node.type]}[{child_markup}]"
    return f"{child_markup}\n\n" if node.type == "paragraph" else child_markup
