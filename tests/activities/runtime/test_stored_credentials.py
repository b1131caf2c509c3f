"""Credentials in URLs, `env` values and workspace files are not stored."""

import json

import pytest

from perdure.client.options import parse_resume_options
from perdure.client.project.project import Project
from perdure.errors import Invalid
from perdure.graph.secrets import has_url_credential, is_plain_setting
from perdure.storage.workspace_log import read_change_sets
from support.agents import fetch_history
from support.graphs import agent, chain, node
from support.workspaces import create_worker_pair

KEY = "privAb3xQ9rTk27LmZp0"


@pytest.mark.parametrize("key", [KEY, "sk-priv-in-path", "privAb3x_Q9rTk27-LmZp0w"])
@pytest.mark.parametrize(
    "template",
    [
        "http://127.0.0.1/KEY/v1",
        "http://KEY@127.0.0.1/v1",
        "http://127.0.0.1/v1?sig=KEY",
        "http://127.0.0.1/KEY/${OTHER_TOKEN}",
    ],
)
def test_key_in_base_url_is_not_in_the_plan(project, template, key):
    url = template.replace("KEY", key)
    loaded_graph = Project(project.directory).load_graph(
        project.write_file(chain(agent("A", base_url=url)))
    )
    assert key not in loaded_graph.plan.encode().decode()
    assert key in json.dumps(loaded_graph.inline_secrets)
    with pytest.raises(Invalid, match="holds a credential"):
        parse_resume_options({"base_url": url})


@pytest.mark.parametrize(
    "path", ["v1", "openai/deployments/gpt-4o-mini-2024-07-18", "models/Llama-3-70B-Instruct/v1"]
)
def test_ordinary_url_has_no_credential(path):
    assert not has_url_credential(f"http://127.0.0.1/{path}?api-version=2024-10-21")


def test_plain_settings_are_distinguished_from_passwords():
    assert all(map(is_plain_setting, ["production", "eu-west-1", "/srv/data", "2024-10-21"]))
    assert not any(map(is_plain_setting, [KEY, "hunter2222", "correct-horse-battery"]))


async def test_workspace_files_are_stored_redacted_and_stay_intact_locally(tmp_path):
    worker_a, worker_b = create_worker_pair(tmp_path, {})
    (worker_a.home.path / ".env").write_text(f"SERVICE_KEY={KEY}\n")
    await worker_a.write_files("1", text=f"key={KEY}", binary=f"\0{KEY}!", **{KEY: "x"})
    worker_a.restart()
    assert (await worker_a.read_files())["text"] == f"key={KEY}"
    assert await worker_b.read_files() == {"text": "key=[redacted]", "binary": f"\0{'*' * 20}!"}
    assert len(await read_change_sets(worker_a.home.store, "run")) == 1

    async with worker_b.run_step("2") as workspace:
        (workspace / "text").unlink()
    assert "text" not in await worker_a.read_files()


async def test_run_stores_no_credential(run_graph, client, project, model):
    project.write_file("DATABASE_LOGIN=priv-from-dotenv\n", ".env")
    write_script = (
        "import os; text = ' '.join(os.environ[name] for name in ('LOGIN', 'INLINE', 'MODE'))\n"
        "open('settings', 'w').write(text); print(text)"
    )
    read_script = (
        "text = open('settings').read(); print(len(text), text); open('copy', 'w').write(text)"
    )
    env = {"LOGIN": "${DATABASE_LOGIN}", "INLINE": "priv-inline-value", "MODE": "production"}
    run, state = await run_graph(
        chain(
            node("WriteScript", "literal", content=write_script),
            node("Write", "python", env=env),
            node("ReadScript", "literal", content=read_script),
            node("Read", "python"),
        )
    )
    assert state.output.split() == ["45", "[redacted]", "[redacted]", "production"]
    blobs = client._session.store.blobs
    stored_data = [event.SerializeToString() for event in (await fetch_history(run)).events]
    stored_data += [await blobs.read(name) for name in await blobs.list(".")]
    assert b"[redacted] [redacted] production" in stored_data
    assert not [data for data in stored_data if b"priv-from" in data or b"priv-inline" in data]
