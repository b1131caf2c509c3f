"""The built-in file tools."""

import asyncio
import os

import pytest

from perdure.activities.tool_calls.function_tools import call_function
from perdure.activities.tools import listing
from perdure.functions.chatdev import AttachmentStore
from perdure.functions.workspace import Workspace


async def test_saving_listing_reading_and_searching(tool_harness):
    await tool_harness.call_json_tool("save_file", path="src/a.py", content="one\ntwo\n")
    await tool_harness.call_json_tool(
        "save_file", path="src/a.py", content="thrée\n", mode="append"
    )
    await tool_harness.call_json_tool("save_file", path=".hidden", content="two")
    directory_listing = await tool_harness.call_json_tool("list_directory", recursive=True)
    assert [entry["relative_path"] for entry in directory_listing["entries"]] == ["src", "src/a.py"]
    assert (await tool_harness.call_json_tool("list_directory", recursive=True, limit=1))[
        "truncated"
    ]
    segment = await tool_harness.call_json_tool(
        "read_file_segment", path="src/a.py", start_line=2, line_count=1
    )
    assert (segment["snippet"], segment["total_lines"], segment["truncated"]) == ("two\n", 3, True)
    assert "only 3 lines" in await tool_harness.call_failing_tool(
        "read_file_segment", path="src/a.py", start_line=4
    )
    snippet = await tool_harness.call_json_tool(
        "read_text_file_snippet", path="src/a.py", offset=8, limit=5
    )
    assert snippet["snippet"] == "thrée"
    [match] = (
        await tool_harness.call_json_tool("search_in_files", pattern="W.", globs=["**/*.py"])
    )["matches"]
    assert (match["file"], match["line"], match["column"]) == ("src/a.py", 2, 2)
    assert (match["before"], match["after"]) == (["one"], ["thrée"])


async def test_copying_moving_and_deleting(tool_harness):
    await tool_harness.call_json_tool("save_file", path="a/b/c.txt", content="x")
    assert (await tool_harness.call_json_tool("create_folder", path="a/empty"))["created"]
    await tool_harness.call_json_tool("copy_path", src="a", dst="copy")
    assert "already exists" in await tool_harness.call_failing_tool(
        "move_path", src="copy", dst="a"
    )
    await tool_harness.call_json_tool("move_path", src="copy", dst="a", overwrite=True)
    assert (await tool_harness.call_json_tool("rename_path", src="a", dst="d/e"))[
        "previous_path"
    ] == "a"
    assert (tool_harness.workspace_directory / "d/e/b/c.txt").read_text() == "x"
    assert (tool_harness.workspace_directory / "d/e/empty").is_dir()
    assert "recursive" in await tool_harness.call_failing_tool("delete_path", path="d")
    await tool_harness.call_json_tool("delete_path", path="d", recursive=True)
    assert not list(tool_harness.workspace_directory.iterdir())


async def test_parallel_appends_are_all_kept(tool_harness):
    lines = [f"{number}\n" for number in range(20)]
    await asyncio.gather(
        *(
            tool_harness.call_json_tool("save_file", path="a", content=line, mode="append")
            for line in lines
        )
    )
    assert sorted(
        (tool_harness.workspace_directory / "a").read_text().splitlines(keepends=True)
    ) == sorted(lines)


async def test_load_file_takes_a_path_or_an_attachment_id(tool_harness):
    context = tool_harness.create_context()
    file = await context.store.put_attachment("chart.png", b"picture")
    await context.write_attachments([file])
    assert file.id in [
        entry["id"]
        for entry in (await tool_harness.call_json_tool("describe_available_files"))["files"]
    ]
    for name in (file.id, file.path):
        assert (await call_function(context, "load_file", {"path_or_id": name})).attachments == (
            file,
        )


@pytest.mark.parametrize(
    ("before", "edit", "after"),
    [
        (b"a\nb\n", {"start_line": 1}, "é\nb\n".encode()),
        (b"\xef\xbb\xbfa\r\nb", {"start_line": 2}, "\ufeffa\r\né".encode()),
        ("\ufeffa\nb\n".encode("utf-16-be"), {"start_line": 1}, "é\nb\n".encode("utf-16")),
        ("a\nb\n".encode("utf-16"), {"start_line": 1}, "é\nb\n".encode("utf-16")),
        (b"a\n\x80\n", {"start_line": 1, "encoding": "cp1252"}, b"\xe9\n\x80\n"),
        (b"a\x0cb\nc\n", {"start_line": 2, "end_line": 1}, "a\x0cb\né\nc\n".encode()),
        (b"a", {"start_line": 2}, "a\né".encode()),
        (b"a\nb\nc\n", {"start_line": 1, "end_line": 2, "replacement": ""}, b"c\n"),
        (b"a\nb\n", {"start_line": 1, "newline": "crlf"}, "é\r\nb\r\n".encode()),
    ],
)
async def test_edits_preserve_the_encoding_and_line_endings(tool_harness, before, edit, after):
    (tool_harness.workspace_directory / "f").write_bytes(before)
    await tool_harness.call_json_tool(
        "apply_text_edits", **{"path": "f", "replacement": "é", **edit}
    )
    assert (tool_harness.workspace_directory / "f").read_bytes() == after


async def test_a_legacy_encoding_is_detected_and_kept(tool_harness):
    text = "这是中文文件 world\n"
    (tool_harness.workspace_directory / "f").write_bytes(text.encode("gbk"))
    for tool in ("read_text_file_snippet", "read_file_segment"):
        assert (await tool_harness.call_json_tool(tool, path="f"))["snippet"] == text
        assert "f is not ascii text" in await tool_harness.call_failing_tool(
            tool, path="f", encoding="ascii"
        )
    await tool_harness.call_json_tool("save_file", path="f", content="你好", mode="append")
    assert (tool_harness.workspace_directory / "f").read_bytes() == f"{text}你好".encode("gbk")
    assert (
        len((await tool_harness.call_json_tool("search_in_files", pattern="world"))["matches"]) == 1
    )


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("copy_path", {"src": "a/f", "dst": "./a/f", "overwrite": True}),
        ("copy_path", {"src": "a", "dst": "a/inner"}),
        ("move_path", {"src": "a/f", "dst": "a", "overwrite": True}),
        ("rename_path", {"src": "a/f", "dst": ".", "overwrite": True}),
        ("move_path", {"src": "missing", "dst": "a", "overwrite": True}),
        ("delete_path", {"path": "a/..", "recursive": True}),
        ("delete_path", {"path": "", "recursive": True}),
        ("apply_text_edits", {"path": "a/f", "start_line": 1, "end_line": 9}),
    ],
)
async def test_destructive_arguments_are_rejected(tool_harness, tool, arguments):
    file = tool_harness.write_file(tool_harness.workspace_directory / "a/f", "keep")
    await tool_harness.call_failing_tool(tool, **arguments)
    assert file.read_text() == "keep"


@pytest.mark.parametrize("path", ["./attachments/1/f", "x/../attachments/1/f", "alias/1/f"])
async def test_attachments_are_read_only(tool_harness, path):
    file = tool_harness.write_file(tool_harness.workspace_directory / "attachments/1/f", "keep")
    (tool_harness.workspace_directory / "alias").symlink_to("attachments")
    await tool_harness.call_json_tool("copy_path", src=path, dst="attachments_old")
    for error in (
        await tool_harness.call_failing_tool("save_file", path=path, content=""),
        await tool_harness.call_failing_tool("apply_text_edits", path=path, start_line=1),
        await tool_harness.call_failing_tool("delete_path", path=path),
        await tool_harness.call_failing_tool("move_path", src=path, dst="b"),
        await tool_harness.call_failing_tool("create_folder", path=path + "older"),
        await tool_harness.call_failing_tool(
            "copy_path", src="attachments_old", dst=path, overwrite=True
        ),
    ):
        assert "read-only" in error
    assert file.read_text() == "keep"


async def test_paths_and_symlinks_cannot_escape_the_workspace(tool_harness):
    outside_file = tool_harness.write_file(
        tool_harness.workspace_directory.parent / "private/f", "private"
    )
    (tool_harness.workspace_directory / "d").mkdir()
    (tool_harness.workspace_directory / "d/link").symlink_to(outside_file)
    (tool_harness.workspace_directory / "d/folder").symlink_to(outside_file.parent)
    for path in ("../private/f", str(outside_file), "d/link", "d/folder/f"):
        for error in (
            await tool_harness.call_failing_tool("read_text_file_snippet", path=path),
            await tool_harness.call_failing_tool("read_file_segment", path=path),
            await tool_harness.call_failing_tool("load_file", path_or_id=path),
            await tool_harness.call_failing_tool("save_file", path=path, content=""),
            await tool_harness.call_failing_tool("copy_path", src=path, dst="copy"),
            await tool_harness.call_failing_tool("list_directory", path=path),
        ):
            assert "outside the workspace" in error
    assert (await tool_harness.call_json_tool("copy_path", src="d", dst="e"))["left_out"] == [
        "d/folder",
        "d/link",
    ]
    assert not (await tool_harness.call_json_tool("search_in_files", pattern="private"))["matches"]
    await tool_harness.call_failing_tool(
        "search_in_files", pattern="p", globs=["../**/*"], include_hidden=True
    )
    await tool_harness.call_json_tool("delete_path", path="d/link")
    await tool_harness.call_json_tool("delete_path", path="d", recursive=True)
    assert outside_file.read_text() == "private"


def test_symlink_created_after_resolution_is_not_followed(tool_harness):
    workspace = Workspace(tool_harness.workspace_directory)
    resolved_path = workspace.resolve("late/notes")
    outside_file = tool_harness.write_file("notes", "private")
    (tool_harness.workspace_directory / "late").symlink_to(tool_harness.project_directory)
    with pytest.raises(OSError):
        workspace.remove(resolved_path)
    assert outside_file.exists()


async def test_fifo_does_not_block_file_tools(tool_harness):
    for name in ("pipe", "node.py"):
        os.mkfifo(tool_harness.workspace_directory / name)
    assert "not a regular file" in await tool_harness.call_failing_tool(
        "read_file_segment", path="pipe"
    )
    assert "not a regular file" in await tool_harness.call_failing_tool(
        "copy_path", src="pipe", dst="b"
    )
    assert (await tool_harness.call_json_tool("search_in_files", pattern="x"))[
        "searched_files"
    ] == 0
    await tool_harness.call_json_tool("save_file", path="pipe", content="x")
    assert await tool_harness.run_python("print(open('pipe').read())") == "x\n"


async def test_regex_timeout_reports_the_pattern(tool_harness, monkeypatch):
    monkeypatch.setattr(listing, "SEARCH_TIMEOUT_SECONDS", 0.2)
    (tool_harness.workspace_directory / "f").write_text("a" * 200 + "!")
    assert "(a|aa)+$ took over" in await tool_harness.call_failing_tool(
        "search_in_files", pattern="(a|aa)+$"
    )


async def test_each_file_of_an_attached_directory_has_a_distinct_id(tool_harness):
    context = tool_harness.create_context()
    paths = [f"attachments/docs/{name}" for name in ("a.txt", "b.txt", "deep/c.txt")]
    await context.write_attachments(
        [await context.store.put_attachment(path, path.encode(), path=path) for path in paths]
    )
    directory_listing = (await tool_harness.call_json_tool("describe_available_files"))["files"]
    ids = [file["id"] for file in directory_listing if file["source"] == "attachment"]
    outputs = [
        await call_function(context, "load_file", {"path_or_id": attachment_id})
        for attachment_id in ids
    ]
    assert [output.attachments[0].path for output in outputs] == paths
    assert list(AttachmentStore(Workspace(tool_harness.workspace_directory)).list_records()) == ids


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
async def test_appending_and_editing_preserve_the_byte_order_mark(tool_harness, encoding):
    (file := tool_harness.workspace_directory / "a.txt").write_bytes("one\n".encode(encoding))
    await tool_harness.call_json_tool("save_file", path="a.txt", content="twö\n", mode="append")
    await tool_harness.call_json_tool(
        "apply_text_edits", path="a.txt", start_line=1, replacement="1"
    )
    assert file.read_bytes() == "1\ntwö\n".encode(encoding)
