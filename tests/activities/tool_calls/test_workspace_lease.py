from types import SimpleNamespace

from perdure.activities.tool_calls.dispatch import needs_workspace_lease
from perdure.wire.nodes.agent import ToolBinding


async def test_only_tools_that_can_modify_the_workspace_need_a_lease(tool_harness):
    tool_harness.write_file(
        "functions/function_calling/tools.py",
        "def send_mail(): ...\ndef write_log(_context=None): ...\n",
    )
    bindings = [ToolBinding(name=name) for name in ("send_mail", "write_log", "save_file")]
    bindings += [ToolBinding(name="web_search", read_only=True), ToolBinding(name="x", kind="mcp")]
    context = tool_harness.create_context()
    assert [
        binding.name
        for binding in bindings
        if await needs_workspace_lease(context, None, SimpleNamespace(binding=binding))
    ] == ["write_log", "save_file"]
