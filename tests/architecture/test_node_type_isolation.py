"""A node type is one module: all other code reads its traits, not its name or class."""

import ast
from pathlib import Path

import pytest

import perdure
from perdure.graph import nodes
from perdure.graph.registry import get_registered_types

pytestmark = pytest.mark.slow

BUILTIN_TYPES = {
    name: model
    for name, model in get_registered_types("node").items()
    if model.__module__.startswith(nodes.__name__)
}
CLASS_NAMES = {model.__name__ for model in BUILTIN_TYPES.values()}
HOMONYMS = {"activity", "function", "http"}
"""Also a placement, a tool kind and a URL scheme. They count only in comparisons about a node."""
NODES_DIRECTORY = Path(nodes.__file__).parent


def list_type_references(expressions):
    """Return the node class names and type name literals in `expressions`."""
    references = []
    for element in (child for root in expressions if root for child in ast.walk(root)):
        match element:
            case ast.Name(id=name) | ast.Attribute(attr=name) if name in CLASS_NAMES:
                references.append(name)
            case ast.Constant(value=str(name)) if name in BUILTIN_TYPES:
                references.append(name)
    return references


def find_type_checks(source):
    """Return the line numbers at which `source` branches on a node type's name or class."""
    line_numbers = []
    for element in ast.walk(ast.parse(source)):
        match element:
            case ast.Call(func=ast.Name(id="isinstance" | "issubclass"), args=[_, classes]):
                is_check = list_type_references([classes])
            case ast.Compare() | ast.MatchValue():
                ignored_names = set() if "node" in ast.unparse(element) else HOMONYMS
                is_check = set(list_type_references([element])) - ignored_names
            case ast.MatchClass(cls=model):
                is_check = list_type_references([model])
            # A single entry may be a homonym, such as the key "agent". Several are a type table.
            case ast.Dict(keys=items) | ast.Set(elts=items) | ast.Tuple(elts=items):
                is_check = len(set(list_type_references(items))) > 1
            case _:
                continue
        if is_check:
            line_numbers.append(element.lineno)
    return line_numbers


@pytest.mark.parametrize(
    "source",
    [
        "isinstance(config, ControlNode | Subgraph)",
        "issubclass(model, human.Human)",
        "type(config) is Agent",
        "node.type == 'human'",
        "step.node_type == 'function'",
        "kind not in ('python', 'other')",
        "match config:\n    case LoopTimer(): pass",
        "match node.type:\n    case 'literal': pass",
        "SHAPES = {'agent': 1, 'human': 2}",
    ],
)
def test_find_type_checks_detects_each_form(source):
    assert find_type_checks(source)


def test_no_module_outside_graph_nodes_compares_node_types():
    paths = [
        path
        for path in Path(perdure.__file__).parent.rglob("*.py", recurse_symlinks=True)
        if path.parent != NODES_DIRECTORY
    ]
    assert {"workflows", "simulation", "client"} <= {path.parent.name for path in paths}
    checks = [
        f"{path}:{line_number}"
        for path in paths
        for line_number in find_type_checks(path.read_text("utf-8"))
    ]
    assert checks == [], "add a trait to NodeConfig instead"


def test_each_module_registers_the_node_type_of_its_name():
    modules = {name: model.__module__ for name, model in BUILTIN_TYPES.items()}
    assert modules == {
        path.stem: f"{nodes.__name__}.{path.stem}" for path in NODES_DIRECTORY.glob("[!_]*.py")
    }
