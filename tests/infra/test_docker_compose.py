import json
import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parents[2]
SECRETS = ("POSTGRES_PASSWORD", "STORAGE_SECRET", "PERDURE_ENCRYPTION_KEY", "OPENAI_API_KEY")


@pytest.fixture
def render_compose_config(tmp_path):
    """Run `docker compose config` with `lines` appended to `.env`. Needs no Docker engine."""
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(program[0]) or subprocess.run([*program, "version"]).returncode:
        pytest.skip("Docker Compose is not on PATH")
    infra_directory = shutil.copytree(ROOT / "infra", tmp_path / "infra")

    def render_compose_config(lines):
        (infra_directory / ".env").write_text(
            (infra_directory / "example.env").read_text() + "\n".join(lines)
        )
        command = [*program, "--profile", "cli", "config", "--format", "json"]
        environment = {name: os.environ[name] for name in ("PATH", "HOME")}
        return subprocess.run(
            command, cwd=infra_directory, env=environment, capture_output=True, text=True
        )

    return render_compose_config


def test_compose_config_is_valid_limits_the_api_key_and_binds_to_loopback(render_compose_config):
    process = render_compose_config(f"{name}=value-of-{name}" for name in SECRETS)
    assert process.returncode == 0, process.stderr
    services = json.loads(process.stdout)["services"]
    services_with_key = [
        name
        for name, service in services.items()
        if "value-of-OPENAI_API_KEY" in json.dumps(service)
    ]
    assert services_with_key == ["worker"]
    assert {
        port["host_ip"] for service in services.values() for port in service.get("ports", ())
    } == {"127.0.0.1"}
    code_queue = services["cli"]["environment"]["PERDURE_CODE_QUEUE"]
    assert services["code-worker"]["command"][-1] == code_queue


def test_compose_config_has_no_default_password(render_compose_config):
    process = render_compose_config([])
    assert process.returncode and "set it in infra/.env" in process.stderr


def test_dockerfile_extras_exist_in_pyproject():
    extras = re.search(r"ARG EXTRAS=(\S+)", (ROOT / "infra/Dockerfile").read_text())[1]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(extras.split(",")) <= set(project["optional-dependencies"])
