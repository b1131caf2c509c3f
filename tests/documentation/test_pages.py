"""Static checks of the commands, graphs, Python code and links in the documentation."""

import ast
import re
import shlex
from itertools import pairwise

import pytest
import typer
import yaml

import perdure
from perdure.cli import load_commands
from perdure.cli.app import app
from perdure.graph import format as models
from perdure.graph.registry import get_registered_types
from support.documentation import (
    PAGE_PATHS,
    ROOT,
    list_code_blocks,
    list_inline_tokens,
    parse_tokens,
)

pytestmark = pytest.mark.slow

load_commands()
CLI = typer.main.get_command(app)
LOADER_ASSIGNED_KEYS = {"plan_key", "inner_access", "in_catalog"}
parametrize_pages = pytest.mark.parametrize("page", PAGE_PATHS)


def resolve_command(arguments):
    command = CLI
    while arguments and hasattr(command, "commands") and not re.match("[-A-Z]", arguments[0]):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    return command, arguments


def extract_commands(page):
    for block in list_code_blocks(page, "sh", "console"):
        pattern = r"(?m)(?:^|^\$ |&& )(?:\w+=(?:\"[^\"]*\"|\S*) )*perdure (.*)"
        for command_line in re.findall(pattern, block.replace("\\\n", " ")):
            yield shlex.split(command_line, comments=True)


@parametrize_pages
def test_commands_parse(page):
    for arguments in extract_commands(page):
        command, remaining_arguments = resolve_command(arguments)
        command.make_context(" ".join(arguments), remaining_arguments)


@parametrize_pages
def test_inline_commands_and_their_options_exist(page):
    for span in list_inline_tokens(page):
        if span.type == "code_inline" and span.content.startswith("perdure "):
            command, remaining_arguments = resolve_command(span.content.split()[1:])
            known_options = {"--help", *(name for param in command.params for name in param.opts)}
            assert {
                argument for argument in remaining_arguments if argument.startswith("--")
            } <= known_options, span.content


def test_command_reference_lists_every_command():
    code_spans = {
        span.content
        for span in list_inline_tokens("docs/commands.md")
        if span.type == "code_inline"
    }
    options = {param.opts[0] for param in CLI.commands["run"].params} - {"graph"}
    assert {*CLI.commands, *options} <= {text.split()[0] for text in code_spans}


def test_format_reference_lists_every_type_and_key():
    pages = ("docs/format.md", "docs/agents.md", "docs/approvals.md")
    code = " ".join(
        s.content for page in pages for s in list_inline_tokens(page) if s.type == "code_inline"
    )
    families = [
        get_registered_types(family) for family in ("node", "condition", "processor", "splitter")
    ]
    configs = [models.Graph, models.Node, models.Edge, models.MapOptions, models.TreeOptions]
    configs += [config for family in families for config in family.values()]
    keys = {f.alias or name for config in configs for name, f in config.model_fields.items()}
    names = {name for family in families for name in family}
    assert (keys | names) - {*re.findall(r"\w+", code)} == LOADER_ASSIGNED_KEYS


def build_graph_file(snippet):
    """Wrap `snippet` (nodes, edges or agent config keys) in a complete graph file."""
    if "graph" in snippet:
        return snippet
    if isinstance(snippet, dict):
        config = {"provider": "openai", "name": "any", **snippet}
        snippet = [{"id": "Agent", "type": "agent", "config": config}]
    edges = [item for item in snippet if "from" in item]
    endpoint_ids = {edge[end] for edge in edges for end in ("from", "to")}
    nodes = [item for item in snippet if "id" in item]
    nodes += [{"id": name, "type": "passthrough", "config": {}} for name in endpoint_ids]
    ids = [node["id"] for node in nodes]
    return {"graph": {"start": ids, "end": ids, "nodes": nodes, "edges": edges}}


@pytest.mark.parametrize("page", [page for page in PAGE_PATHS if list_code_blocks(page, "yaml")])
def test_graphs_load_without_a_warning(page, tmp_path):
    tools = tmp_path / "functions/function_calling/named_in_the_manual.py"
    tools.parent.mkdir(parents=True)
    tools.write_text("def send_invoice(): ...\ndef count_words(): ...\n")
    for snippet in map(yaml.safe_load, list_code_blocks(page, "yaml")):
        if isinstance(snippet, dict) and next(iter(snippet)).istitle():
            continue  # replies for a simulation
        (tmp_path / "shown.yaml").write_text(yaml.safe_dump(build_graph_file(snippet)))
        warnings = perdure.validate("shown.yaml", project=tmp_path)
        assert [str(item) for item in warnings if "is not set" not in item.text] == []


@parametrize_pages
def test_python_blocks_parse_and_use_existing_attributes(page):
    for block in list_code_blocks(page, "python"):
        for node in ast.walk(ast.parse(block)):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "perdure":
                assert hasattr(perdure, node.attr)


def list_anchors(page):
    titles = (
        text.content for tag, text in pairwise(parse_tokens(page)) if tag.type == "heading_open"
    )
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@parametrize_pages
def test_links_resolve(page):
    targets = (span.attrs.get("href") or span.attrs.get("src") for span in list_inline_tokens(page))
    for target in (item for item in targets if item and "://" not in item):
        name, _, anchor = target.partition("#")
        path = (ROOT / page).parent / name if name else ROOT / page
        assert path.exists(), target
        assert not anchor or anchor in list_anchors(path), target


def test_readme_links_to_every_page():
    linked = {span.attrs.get("href") for span in list_inline_tokens("README.md")}
    assert {*PAGE_PATHS} - linked == {"README.md"}
