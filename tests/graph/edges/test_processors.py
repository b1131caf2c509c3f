"""Built-in edge processors."""

from copy import replace

from perdure.graph.edges.processors import RegexExtract


def test_regex_extract_skips_unmatched_groups():
    extract = RegexExtract(pattern=r"(\d)|x", group="1", multiple=True, template="<{match}>")
    assert extract.apply("x1x2", {}).text == "<1>\n<2>"
    assert extract.apply("x", {}).text is None
    assert replace(extract, on_no_match="drop").apply("x", {}) is None
