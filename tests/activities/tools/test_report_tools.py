"""The built-in report and search result tools."""

import asyncio

from perdure.activities.tool_calls.function_tools import call_function


async def add_chapter(tool_harness, title, level=1, content="text"):
    await tool_harness.call_tool("report_create_chapter", title=title, level=level, content=content)


async def test_chapters_are_inserted_edited_and_reordered(tool_harness):
    for title, level in [("B", 1), ("D", 1), ("B|C", 1), ("|A", 1), ("B/I/O", 2), ("B/I/O|Z", 2)]:
        await add_chapter(tool_harness, title, level)
    assert await tool_harness.call_tool("report_outline") == "# A\n# B\n## I/O\n## Z\n# C\n# D"
    assert "inside" in await tool_harness.call_tool(
        "report_reorder_chapters", new_order=["B/Z", "B"]
    )
    await tool_harness.call_tool("report_reorder_chapters", new_order=["D", "B"])
    await tool_harness.call_tool("report_del_chapter", title="B/I/O")
    await tool_harness.call_tool("report_rewrite_chapter", title="A", content="new")
    await tool_harness.call_tool("report_continue_chapter", title="B", content="more")
    assert await tool_harness.call_tool("report_read") == (
        "# A\n\nnew\n\n# D\n\ntext\n\n# C\n\ntext\n\n# B\n\ntext\n\n## Z\n\ntext\n\nmore\n"
    )


async def test_chapter_parsing_respects_newlines_code_fences_and_nesting(tool_harness):
    body = "one\n```sh\n# a comment\n```\ntwo"
    await add_chapter(tool_harness, "A", content=body)
    await add_chapter(tool_harness, "Other")
    await add_chapter(tool_harness, "Other/B", 2)
    assert await tool_harness.call_tool("report_outline") == "# A\n# Other\n## B"
    assert await tool_harness.call_tool("report_read_chapter", title="A") == body
    assert "no chapter 'A/B'" in await tool_harness.call_tool("report_del_chapter", title="A/B")


async def test_report_is_exported_as_pdf(tool_harness):
    assert "no report" in await tool_harness.call_failing_tool("report_export_pdf")
    content = (
        '#panic("x") \\ $5 ] **Žluť** `a"b` [link](http://127.0.0.1/) ![alt](/x.png) <b>\n\n'
        "| a | b |\n|---|---|\n| *c* d | |\n\n3. x\n   - y\n\n> q\n\n---\n```\ncode\n```"
    )
    await add_chapter(tool_harness, "Résumé", content=content)
    [file] = (
        await call_function(tool_harness.create_context(), "report_export_pdf", {})
    ).attachments
    assert (file.mime_type, file.path) == ("application/pdf", "deep_research/report.pdf")
    assert (tool_harness.workspace_directory / file.path).read_bytes().startswith(b"%PDF")


async def test_search_results_preserve_highlights_and_concurrent_saves(tool_harness):
    record = {"title": "T", "abs": "A", "detail": "D"}
    await asyncio.gather(
        *(
            tool_harness.call_tool("search_save_result", url=f"u{index}", **record)
            for index in range(9)
        )
    )
    await tool_harness.call_tool("search_high_light_key", url="u1", keys=["k", "k"])
    await tool_harness.call_tool("search_save_result", url="u1", **{**record, "detail": "new"})
    assert (await tool_harness.call_tool("search_load_all")).count("URL: ") == 9
    expected = "URL: u1\nHighlights: k\nTitle: T\nAbstract: A\nDetail: new"
    assert await tool_harness.call_tool("search_load_by_url", url="u1") == expected
    assert "No record" in await tool_harness.call_tool("search_load_by_url", url="other")


async def test_corrupt_search_results_file_is_not_overwritten(tool_harness):
    file = tool_harness.write_file(
        tool_harness.workspace_directory / "deep_research/search_results.json", '{"cut'
    )
    assert "damaged" in await tool_harness.call_failing_tool(
        "search_save_result", url="u", title="", abs="", detail=""
    )
    assert file.read_text() == '{"cut'
