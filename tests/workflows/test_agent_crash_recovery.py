"""Recovery of the tool loop after SIGKILL of the worker and the server."""

import json

from support.agents import build_function_tooling, script_tool_calls
from support.graphs import agent, chain
from support.model import ModelReply
from support.project import wait_until_sync

TOOL_SOURCE = """
import time
from pathlib import Path

def send(to: str, _context):
    log = Path(_context["python_workspace_root"], "sent.txt")
    before = log.read_text() if log.exists() else ""
    log.write_text(f"{before}{to} {_context['idempotency_key']}\\n")
    if to == "slow" and "slow" not in before:
        time.sleep(600)
    return f"sent to {to}"
"""


def crash_during_second_tool_call(project, model, tool):
    project.write_file(TOOL_SOURCE, "functions/function_calling/mail.py")
    build_later_reply = script_tool_calls([("send", {"to": "quick"})], [("send", {"to": "slow"})])
    first_reply = ModelReply(calls=[("send", {"to": "quick"})], reasoning="encrypted reasoning")
    model.responses = True
    model.reply = lambda call: build_later_reply(call) if call.results else first_reply
    graph_file = project.write_file(chain(agent("A", tooling=build_function_tooling(tool))))
    project.spawn_command("run", graph_file, "--task", "go", "--id", "r")
    log_path = project.directory / ".perdure/runs/r/workspace/sent.txt"
    wait_until_sync(lambda: log_path.exists() and "slow" in log_path.read_text())
    project.close()
    return log_path


def test_crash_repeats_only_the_in_flight_call_with_the_same_idempotency_key(
    isolated_project, model
):
    log_path = crash_during_second_tool_call(isolated_project, model, "send")
    assert (
        isolated_project.run_json_command("resume", "r")["output"] == "sent to quick|sent to slow"
    )
    quick_call, slow_call, repeated_call = log_path.read_text().splitlines()
    assert (slow_call == repeated_call, quick_call.split()[1] == slow_call.split()[1]) == (
        True,
        False,
    )
    assert len(model.calls) == 3
    assert "encrypted reasoning" in json.dumps(model.calls[-1].body)


def test_interrupted_at_most_once_call_creates_a_human_request(isolated_project, model):
    log_path = crash_during_second_tool_call(
        isolated_project, model, {"name": "send", "at_most_once": True}
    )
    [request] = isolated_project.run_json_command("resume", "r")["requests"]
    assert json.loads(request["inputs"][0]["text"]) == {"to": "slow"}
    assert len(log_path.read_text().splitlines()) == 2
    assert isolated_project.run_json_command("answer", "r", "--choice", "repeat")[
        "output"
    ].endswith("sent to slow")
    _, slow_call, repeated_call = log_path.read_text().splitlines()
    assert slow_call == repeated_call
