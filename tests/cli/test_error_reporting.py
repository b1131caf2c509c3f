"""Commands report invalid input and environment failures without a traceback."""

import socket
from pathlib import Path

import pytest

from support.graphs import agent, chain
from support.project import TIMEOUT_SECONDS

RUN_ARGUMENTS = ("run", "graph.yaml", "--task", "t")
REQUIRED_KEYS = {"run_id", "status", "output", "error", "steps", "requests"}


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (("run", "missing.yaml", "--task", "t"), "missing.yaml:1: cannot read the file"),
        (("run", "graph.yaml"), "--task"),
        ((*RUN_ARGUMENTS, "--colour"), "--colour"),
        ((*RUN_ARGUMENTS, "--var", "X"), "NAME=VALUE"),
        ((*RUN_ARGUMENTS, "--attach", "nowhere"), "no such file"),
        ((*RUN_ARGUMENTS, "--attach", ""), "an attachment's path is empty"),
        (("batch", "graph.yaml", "."), ". is not a sheet"),
        ((*RUN_ARGUMENTS, "--id", "../up"), "cannot be a run's id"),
        (("run", "keyed.yaml", "--task", "t"), "${UNSET_KEY} is not set"),
        (("answer", "nobody", "--text", "x"), "there is no run 'nobody'"),
    ],
    ids=lambda value: None if isinstance(value, str) else value[-1],
)
def test_invalid_input_prints_one_json_object_with_the_error(
    project, model, arguments, expected_error
):
    project.write_file(chain(agent("A")))
    project.write_file(chain(agent("A", api_key="${UNSET_KEY}")), "keyed.yaml")
    result = project.run_json_command(*arguments)
    assert (
        result.keys() >= REQUIRED_KEYS
        and result["status"] == "invalid"
        and expected_error in result["error"]
    )
    assert model.calls == [] and not project.list_processes()


def test_an_unreachable_temporal_address_is_reported(isolated_project):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused_socket.getsockname()[1]}"
        result = isolated_project.run_json_command("list", env={"TEMPORAL_ADDRESS": address})
    assert result["status"] == "failed" and "check TEMPORAL_ADDRESS" in result["error"]


def test_an_unwritable_home_is_reported(isolated_project):
    isolated_project.write_file(chain(agent("A")))
    result = isolated_project.run_json_command(
        *RUN_ARGUMENTS, env={"PERDURE_HOME": "graph.yaml/home"}
    )
    assert result["status"] == "failed" and "graph.yaml/home" in result["error"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_write_error_on_stdout_is_reported(isolated_project):
    with Path("/dev/full").open("w") as full_device:
        command = isolated_project.spawn_command("schema", "--json", stdout=full_device)
    stderr = command.communicate(timeout=TIMEOUT_SECONDS)[1]
    assert command.returncode == 1 and "free some space" in stderr and "Traceback" not in stderr
