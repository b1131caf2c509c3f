"""Help texts, shell completion and startup imports."""

import subprocess
import sys

import pytest
import typer

from perdure.cli import load_commands
from perdure.cli.app import app
from support.graphs import agent, chain


@pytest.mark.parametrize("arguments", [[], ["audit"], ["people"], ["schedule"]], ids=str)
def test_help_is_printed_without_a_subcommand(isolated_project, arguments):
    assert (
        isolated_project.run_command(*arguments).stdout
        == isolated_project.run_command(*arguments, "--help").stdout
    )


def test_the_help_of_every_command_has_an_example():
    def list_commands(group):
        return [
            descendant
            for command in getattr(group, "commands", {}).values()
            for descendant in (command, *list_commands(command))
        ]

    load_commands()
    commands = list_commands(typer.main.get_command(app))
    assert (
        len(commands) > 20
        and [command.name for command in commands if "Example: " not in (command.epilog or "")]
        == []
    )


def test_bash_completes_command_names(isolated_project):
    completion_env = {
        "_PERDURE_COMPLETE": "complete_bash",
        "COMP_WORDS": "perdure val",
        "COMP_CWORD": "1",
    }
    assert isolated_project.run_command(env=completion_env).stdout.split() == ["validate"]


def test_validate_imports_neither_temporal_nor_a_model_sdk(isolated_project):
    isolated_project.write_file(chain(agent("A")))
    command = [sys.executable, "-X", "importtime", "-m", "perdure", "validate", "graph.yaml"]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert (
        "perdure.graph" in import_log
        and "temporalio" not in import_log
        and "| openai" not in import_log
    )
