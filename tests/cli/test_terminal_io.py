"""Terminal output, interactive prompts and standard input."""

import os
import pty
import select
import signal
import subprocess

import psutil
import pytest

from support.graphs import agent, chain, human
from support.project import TIMEOUT_SECONDS, wait_until_sync

RUN_ARGUMENTS = ("run", "graph.yaml", "--task", "t")


def test_output_preserves_unicode_in_the_c_locale_and_escapes_control_characters(project, model):
    model.reply = lambda call: f"\x1b[2J\x9b{call.texts[0]}\r\x07"
    project.write_file(chain(agent("审核", base_url="${URL}")), "mes graphes/é.yaml")
    (project.directory / ".env").write_bytes(f"URL={model.url}\r\n".encode("utf-16"))
    c_locale_env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = project.run_command(
        "run", "mes graphes/é.yaml", "--task", "café 你好", env=c_locale_env
    )
    assert result.stdout == "\\x1b[2J\\x9bcafé 你好\\r\\x07\n" and "审核.1 done" in result.stderr
    show_output = project.run_command("show", result.stderr.split()[1], env=c_locale_env).stdout
    assert "café 你好" in show_output and "\x1b" not in show_output


def test_a_terminal_shows_live_progress_and_prompts_for_answers(project):
    project.write_file(
        chain(agent("Writer"), human("H", choices=["approve", "reject"], description="OK?"))
    )
    master_fd, slave_fd = pty.openpty()
    command = project.spawn_command(
        *RUN_ARGUMENTS, stdin=slave_fd, stderr=slave_fd, env={"TERM": "xterm"}
    )
    terminal_output = ""
    for prompt, user_input in (
        ("later) > ", "maybe"),
        ("one of these", "Approve"),
        ("Comment", "fine"),
    ):
        while prompt not in terminal_output:
            assert select.select([master_fd], [], [], TIMEOUT_SECONDS)[0], terminal_output
            terminal_output += os.read(master_fd, 4096).decode(errors="replace")
        os.write(master_fd, user_input.encode() + b"\n")
    assert command.stdout.read() == "approve\n\nfine\n"
    assert all(
        part in terminal_output
        for part in ("Temporal UI: http://127.0.0.1:", "✓", "│ Writer(t)", "OK?")
    )


def test_input_buffered_before_a_prompt_is_discarded(project):
    project.write_file(chain(human("First"), human("Second")))
    master_fd, slave_fd = pty.openpty()
    command = project.spawn_command(
        *RUN_ARGUMENTS, stdin=slave_fd, stderr=slave_fd, env={"TERM": "xterm"}
    )
    terminal_output = ""
    for prompt_count, user_input in enumerate((b"a pasted\ntext\n", b"meant\n"), 1):
        while terminal_output.count("later) > ") < prompt_count:
            assert select.select([master_fd], [], [], TIMEOUT_SECONDS)[0], terminal_output
            terminal_output += os.read(master_fd, 4096).decode(errors="replace")
        os.write(master_fd, user_input)
    assert command.stdout.read() == "meant\n"


@pytest.mark.parametrize(
    "command_line",
    ["run g.yaml --task", "answer RUN --text", "schedule create s g.yaml --every 1d --task"],
)
def test_sigint_interrupts_reading_stdin(isolated_project, command_line):
    command = isolated_project.spawn_command(*command_line.split(), "-", stdin=subprocess.PIPE)
    print("x" * 2**21, file=command.stdin, flush=True)  # exceeds the pipe buffer: blocks until read
    wait_until_sync(lambda: psutil.Process(command.pid).status() == psutil.STATUS_SLEEPING)
    command.send_signal(signal.SIGINT)
    assert command.wait(TIMEOUT_SECONDS) == 130


def test_closed_stdin_is_read_as_empty(project):
    project.write_file(chain(agent("A")))
    command = project.spawn_command(
        "run", "graph.yaml", "--task", "-", preexec_fn=lambda: os.close(0)
    )
    assert command.communicate(timeout=TIMEOUT_SECONDS)[0] == "A()\n"
