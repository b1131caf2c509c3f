"""`perdure service`, with fake service managers on PATH and a temporary HOME."""

import os
import plistlib
import sys
from pathlib import Path

import pytest

import perdure
from support.project import Project

pytestmark = pytest.mark.integration


@pytest.fixture
def service_project(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name in ("systemctl", "loginctl", "launchctl"):
        script = tmp_path / "bin" / name
        script.write_text(f'#!/bin/sh\necho {name} "$@" >> "$HOME/calls"\n')
        script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-the-unit")
    project = Project(tmp_path / "100% $project")
    project.directory.mkdir()
    return project


def read_calls():
    return (Path.home() / "calls").read_text().splitlines()


async def test_install_and_uninstall_a_systemd_unit(service_project, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    async with perdure.connect(service_project.directory) as client:
        client.service.install()
        unit = Path(client.service.get_status().file)
        assert unit.parent == Path.home() / ".config/systemd/user"
        text = unit.read_text()
        assert f"WorkingDirectory={Path.home()}/100%% $project/\n" in text
        assert f'ExecStart=:"{sys.executable}" "-P" "-m" "perdure" "service" "start"\n' in text
        assert os.environ["OPENAI_API_KEY"] not in text
        assert read_calls()[:3] == [
            "systemctl --user daemon-reload",
            f"systemctl --user enable --now {unit.name}",
            "loginctl enable-linger",
        ]
        client.service.uninstall()
        assert read_calls()[-1] == f"systemctl --user disable {unit.name}"
        assert not unit.exists() and not client.service.get_status().installed


async def test_install_a_launchd_agent(service_project, monkeypatch):
    async with perdure.connect(service_project.directory) as client:
        service = client.service
        monkeypatch.setattr(sys, "platform", "darwin")
        service.install()
        [path] = (Path.home() / "Library/LaunchAgents").iterdir()
        agent = plistlib.loads(path.read_bytes())
        assert agent["ProgramArguments"][-2:] == ["service", "start"]
        assert agent["RunAtLoad"] and agent["AbandonProcessGroup"]
        assert read_calls()[-1] == f"launchctl bootstrap gui/{os.getuid()} {path}"


def test_the_commands_report_the_status_and_create_no_home(service_project):
    assert service_project.run_json_command("service", "install")["installed"]
    assert not service_project.run_json_command("service", "start")["worker_running"]
    assert service_project.run_json_command("stop") == {"stopped": True}
    assert not list(service_project.directory.iterdir())


def test_a_failed_install_leaves_no_file(service_project):
    for script in (Path.home() / "bin").iterdir():
        script.write_text("#!/bin/sh\necho no bus >&2; exit 1\n")
    assert "no bus" in service_project.run_json_command("service", "install")["error"]
    assert not Path(service_project.run_json_command("service", "status")["file"]).exists()


def test_install_rejects_an_encryption_key_that_is_not_in_dotenv(service_project):
    environment = {"PERDURE_ENCRYPTION_KEY": "k" * 32}
    result = service_project.run_json_command("service", "install", env=environment)
    assert "set it in .env" in result["error"]
