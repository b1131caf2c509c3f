"""Resolution of user functions as an agent's tools."""

import perdure
from support.agents import build_function_tooling
from support.graphs import agent, chain
from support.model import ModelReply


def test_a_relative_functions_directory_resolves_against_the_project(isolated_project):
    isolated_project.write_file("def mine() -> str:\n    return ''\n", "inner/fns/tools.py")
    isolated_project.write_file("MAC_FUNCTIONS_DIR=fns", "inner/.env")
    isolated_project.write_file(
        chain(agent("A", tooling=build_function_tooling("mine"))), "inner/graph.yaml"
    )
    assert perdure.validate("graph.yaml", project="inner") == []


async def test_non_ascii_tool_names_map_to_distinct_ascii_names(project, run_graph, model):
    code = "".join(f"def {name}():\n    return '{name}'\n" for name in ("查询", "下单"))
    project.write_file(code, "functions/function_calling/shop.py")
    model.reply = lambda call: (
        "|".join(call.results) or ModelReply(calls=[(name, {}) for name in call.tools])
    )
    _, state = await run_graph(chain(agent("A", tooling=build_function_tooling("查询", "下单"))))
    assert state.output == "查询|下单"
    assert all(name.isascii() for name in model.calls[0].tools)
