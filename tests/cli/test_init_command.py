"""`perdure init`."""

import pytest

from support.project import Project

pytestmark = pytest.mark.integration


def test_init_never_overwrites_a_file(tmp_path):
    project = Project(tmp_path)
    project.write_file("mine", "review.yaml")
    project.write_file("KEY=mine", ".env")
    result = project.run_json_command("init")
    assert result["kept"] == ["review.yaml", ".env"]
    assert {"primes.yaml", "documents/greenhouse-costs.md", ".gitignore"} <= {*result["written"]}
    assert [(tmp_path / name).read_text() for name in result["kept"]] == ["mine", "KEY=mine"]
    assert "run research.yaml --attach documents" in (tmp_path / "research.yaml").read_text()


def test_init_creates_env_with_mode_600_and_rejects_a_file_target(tmp_path):
    project = Project(tmp_path)
    assert "cd 'my project' &&" in project.run_command("init", "my project").stdout
    assert (tmp_path / "my project/.env").stat().st_mode & 0o777 == 0o600
    assert "is a file" in project.run_json_command("init", "my project/primes.yaml")["error"]


def test_init_warns_if_gitignore_already_exists(tmp_path):
    project = Project(tmp_path)
    project.write_file("build/\n", "old/.gitignore")
    assert "lists .env" in project.run_command("init", "old").stdout
    assert "lists .env" not in project.run_command("init", "new").stdout
