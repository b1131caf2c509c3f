"""Discovery and import of built-in and user-defined functions."""

import subprocess
import sys
from pathlib import Path

import pytest

import perdure
from perdure.core import extras
from perdure.errors import Invalid
from perdure.functions.catalog import load_catalog
from support.agents import build_function_tooling
from support.graphs import agent, chain
from support.tool_harness import ToolHarness

TOOL_FILE = "functions/function_calling/mine.py"


@pytest.fixture
def tool_harness(tmp_path):
    return ToolHarness(tmp_path)


def test_catalog_has_schemas_for_builtin_and_example_tools():
    tools = load_catalog(Path(__file__).parents[2] / "examples/functions", {}, Path()).tools
    assert len(tools) == 39 and tools["get_weather"].module == "weather"
    for tool in tools.values():
        assert (
            tool.spec.description and "_activity_context" not in tool.spec.parameters["properties"]
        )
    assert tools["report_read"].spec.read_only and not tools["save_file"].spec.read_only


def test_catalog_loading_imports_no_tool_module():
    code = (
        "import sys; from perdure.functions.catalog import load_catalog\n"
        "assert 'save_file' in load_catalog(None, {}, None).tools\n"
        "assert not {'perdure.activities', 'griffe', 'temporalio'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_catalog_reports_a_missing_extra(isolated_project, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    assert not perdure.validate(
        isolated_project.write_file(chain(agent("A", tooling=build_function_tooling("save_file"))))
    )
    with pytest.raises(Invalid, match=r"pip install '\.\[pdf\]'"):
        perdure.validate(
            isolated_project.write_file(
                chain(agent("A", tooling=build_function_tooling("report_export_pdf")))
            )
        )


@pytest.mark.parametrize(
    ("name", "conflict_description"), [("twice", "one in a.py"), ("wait", "a built-in")]
)
def test_catalog_rejects_name_conflicts(tool_harness, name, conflict_description):
    tool_harness.write_file("functions/function_calling/a.py", "def twice(): ...")
    tool_harness.write_file(TOOL_FILE, f"def {name}(): ...")
    with pytest.raises(
        Invalid, match=f"mine.py: the function {name} has the name of {conflict_description}"
    ):
        tool_harness.load_catalog()


def test_catalogs_are_isolated_per_project_and_reload_edits(tool_harness):
    def evaluate_condition(project):
        return (
            load_catalog(
                tool_harness.project_directory / project, {}, tool_harness.project_directory
            )
            .conditions["value"]
            .function()
        )

    for project in "ab":
        tool_harness.write_file(f"{project}/_shared.py", f"NAME = '{project}'")
        tool_harness.write_file(f"{project}/edge/_near.py", "from functions._shared import NAME")
        tool_harness.write_file(
            f"{project}/edge/c.py", "def value():\n  import _near\n  return _near.NAME"
        )
    assert [evaluate_condition("a"), evaluate_condition("b"), evaluate_condition("a")] == [
        "a",
        "b",
        "a",
    ]
    tool_harness.write_file("a/_shared.py", "NAME = 'new'")
    assert evaluate_condition("a") == "new"


@pytest.mark.parametrize("line", ["import not_there", "def (", "raise SystemExit"])
def test_catalog_reports_an_import_error_with_its_line(tool_harness, line):
    tool_harness.write_file(TOOL_FILE, f"\n{line}")
    with pytest.raises(Invalid, match=r"mine\.py:2: cannot be imported"):
        tool_harness.load_catalog()


def test_catalog_directory_is_overridden_by_a_variable(tool_harness):
    tool_harness.write_file("functions/edge_processor/a.py", "def usual(text, context): ...")
    file = tool_harness.write_file(
        "other/deep/b.py", "from os.path import join\ndef chosen(text, context): ..."
    )
    tool_harness.environment["MAC_EDGE_PROCESSOR_FUNCTIONS_DIR"] = str(file.parents[1])
    processors = tool_harness.load_catalog().processors
    assert (
        set(processors) == {"code_save_and_run", "chosen"}
        and processors["chosen"].module == "deep/b"
    )


def test_catalog_ignores_a_copy_of_a_builtin_tool(tool_harness):
    file = tool_harness.write_file(
        "functions/function_calling/web.py", "import absent\ndef web_search(): ..."
    )
    assert tool_harness.load_catalog().ignored_builtin_copies == {"web_search": file}
    assert (
        tool_harness.load_catalog().tools["web_search"].function.__module__.startswith("perdure.")
    )


def test_catalog_reports_invalid_files_and_directories(tool_harness):
    file = tool_harness.write_file("functions/function_calling/mine.old.py", "def old(): ...")
    with pytest.raises(Invalid, match=r"mine\.old\.py: .* a dot in its name"):
        tool_harness.load_catalog()
    file.rename(tool_harness.project_directory / TOOL_FILE).write_bytes(
        "def old(): ...".encode("utf-16")
    )
    with pytest.raises(Invalid, match=r"mine\.py:1: cannot be imported"):
        tool_harness.load_catalog()
    tool_harness.environment["MAC_FUNCTIONS_DIR"] = "~absent"
    with pytest.raises(Invalid, match="~absent, which is not a directory"):
        tool_harness.load_catalog()


@pytest.mark.parametrize(
    ("directory", "definition_keyword"), [("edge", "def"), ("edge_processor", "async def")]
)
def test_catalog_rejects_a_generator_edge_function(tool_harness, directory, definition_keyword):
    tool_harness.write_file(
        f"functions/{directory}/mine.py",
        f"{definition_keyword} rule(text, context=None): yield False",
    )
    with pytest.raises(Invalid, match=r"mine\.py: the edge function rule is a generator"):
        tool_harness.load_catalog()
