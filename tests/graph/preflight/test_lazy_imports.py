"""Validation and simulation import no client library."""

import subprocess
import sys

import pytest

from support.preflight_graphs import build_counted_review


@pytest.mark.parametrize("arguments", [["validate"], ["run", "--simulate"]])
def test_neither_temporal_nor_openai_is_imported(isolated_project, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "perdure", *arguments]
    process = subprocess.run(
        [*command, isolated_project.write_file(build_counted_review())],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "rustworkx" in imported
    assert not imported & {"temporalio", "openai"}
