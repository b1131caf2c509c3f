"""Markdown rendering for the web UI."""

from html import escape

import pytest

from perdure.http_api.rendering import render_markdown


def test_markdown_keeps_every_line_and_embeds_no_image():
    html = render_markdown(
        "[note]: http://a.example (pay double)\n\n<!-- and this -->\n\n![x](http://a.example)"
    )
    assert "pay double" in html
    assert "&lt;!-- and this" in html
    assert "<img" not in html


@pytest.mark.parametrize(
    "text",
    [
        '{"path": "/srv/*/backups/*"}',
        '["*a*", "b"]',
        "1. Scope\n2. Price\n4. Term\n7. Law",
        "1. One\n1. Again",
        "007. Agent",
        "| a | b |\n|---|---|\n| 1 | 2 | 900 |",
        "| a | b |\n|---|---|\n| 1 | 2 | - |",
        "100\n- 20\n+ 5",
        "> 5 kg",
        "if paid:\n    ship()\nrefund()",
        '[terms](https://a.example "pay double")',
    ],
)
def test_text_that_formatting_would_change_is_shown_verbatim(text):
    assert render_markdown(text) is None


@pytest.mark.parametrize(
    "text",
    [
        "2*3*4 = 24",
        "2 *3* 4 and 2**3**4",
        "Delete /srv/*/backups/* and *.log or a*",
        "Edit __init__.py and _a_",
        "Copy C:\\*.txt to \\\\server",
        "Write &lt; for 5~~10 and 20~~30",
    ],
)
def test_operators_in_prose_stay_visible(text):
    assert render_markdown(text) == f"<p>{escape(text)}</p>\n"


def test_ordinary_prose_is_formatted():
    html = render_markdown(
        "# Offer\n\n**Total:** *about* **$500**, ***now***.\n\n3. a\n4. b\n   - 3 apples\n\n"
        "> See [terms](https://a.example/t) or `a*b*c`\n\n| a |\n|---|\n| 1 |\n\n```sh\nls *\n```"
    )
    assert "<h1>Offer</h1>" in html
    assert "<strong>Total:</strong> <em>about</em> <strong>$500</strong>," in html
    assert "<em><strong>now</strong></em>" in html
    assert '<ol start="3">' in html
    assert "terms</a> (https://a.example/t) or <code>a*b*c</code>" in html
    assert "<td>1</td>" in html
    assert "<small>sh</small>" in html
