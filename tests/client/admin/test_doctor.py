import socket

from perdure import doctor


def index_checks_by_name(result):
    return {check["name"]: (check["level"], check["text"]) for check in result["checks"]}


def test_valid_project_passes_without_printing_keys(project):
    process = project.run_command("doctor")
    assert process.returncode == 0 and "OPENAI_API_KEY" in process.stdout
    assert "the embedded server answers" in process.stdout and "sk-test" not in process.stdout


def test_each_failed_check_is_reported_with_a_hint(project):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        env = {
            "TEMPORAL_ADDRESS": f"127.0.0.1:{closed_socket.getsockname()[1]}",
            "OPENAI_API_KEY": None,
            "OPENAI_BASE_URL": None,
            "API_KEY": None,
            "BASE_URL": None,
            "PERDURE_SANDBOX": "unknown",
            "PERDURE_WEBHOOK_URL": "http://127.0.0.1:1",
            "OTEL_TRACES_EXPORTER": "unknown",
        }
        result = project.run_json_command("doctor", env=env)
    checks = index_checks_by_name(result)
    assert result["status"] == "failed" and checks["storage"][0] == "ok"
    for name, expected_level, expected_hint in [
        ("temporal", "problem", "check TEMPORAL_ADDRESS"),
        ("sandbox", "warning", "--no-sandbox"),
        ("keys", "warning", "export OPENAI_API_KEY"),
        ("notices", "warning", "set PERDURE_WEBHOOK_SECRET"),
        ("telemetry", "warning", "not installed"),
    ]:
        assert checks[name][0] == expected_level and expected_hint in checks[name][1]


async def test_missing_worker_or_namespace_is_reported(project, shared_server, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", shared_server[1])
    monkeypatch.setenv("PERDURE_TASK_QUEUE", "nobody")
    check = (await doctor(project.directory))[1]
    assert check.level == "warning" and "start `perdure worker`" in check.text
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "elsewhere")
    check = (await doctor(project.directory))[1]
    assert check.level == "problem" and "TEMPORAL_NAMESPACE" in check.text


async def test_unresponsive_cluster_times_out(project, monkeypatch):
    monkeypatch.setattr("perdure.client.admin.doctor.CLUSTER_TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_socket:
        monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{unresponsive_socket.getsockname()[1]}")
        check = (await doctor(project.directory))[1]
    assert check.level == "problem" and "(timed out)" in check.text


async def test_unusable_storage_is_reported(project, monkeypatch):
    project.write_file("", "file")
    storage_check = (await doctor(project.directory, "file/home"))[0]
    assert storage_check.level == "problem" and "PERDURE_HOME" in storage_check.text
    monkeypatch.setenv("PERDURE_ENCRYPTION_KEY", "short")
    assert "openssl rand" in (await doctor(project.directory))[0].text
