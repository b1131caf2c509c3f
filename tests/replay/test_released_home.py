"""A home that a release wrote still opens, and its runs can be finished.

`homes/format-1.tar.xz` is a project directory with its home, written by commit 2170060. Never
record it again. The tests use only the public API, and the workers that it starts.
"""

import json
import re
import socket
import sqlite3
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

import perdure
from support.graphs import agent, chain, edge, graph, human, map_graph
from support.model import ModelReply, echo_request

HOME_ARCHIVE = Path(__file__).with_name("homes") / "format-1.tar.xz"
LONG_TEXT = "A clause. " * 150


@pytest.fixture
async def released_client(isolated_project):
    with tarfile.open(HOME_ARCHIVE) as archive:
        archive.extractall()
    async with perdure.connect(Path.cwd()) as client:
        yield client


async def test_half_approved_request_completes(released_client, model):
    tokens = json.loads(Path("tokens.json").read_text())
    run = released_client.run("half-approved")
    state = await run.state()
    [request] = state.requests
    assert (state.status, request.answered_by, request.quorum) == ("waiting", ("counsel",), 2)
    assert [message.text for message in request.inputs] == [LONG_TEXT]

    with pytest.raises(perdure.Invalid, match="already"):
        await run.answer(choice="approve", token=tokens["counsel"])
    await run.answer(choice="approve", token=tokens["controller"])
    state = await run.result()

    assert (state.status, state.usage.calls) == ("completed", 2)
    assert [call.system for call in model.calls] == ["File"]
    assert "Agreed." in state.output
    [attachment] = (await run.files()).values()
    assert await run.read(attachment) == b"terms"
    await run.audit("new-audit.zip")
    audit = await perdure.verify_audit("new-audit.zip")
    assert ([answer.person for answer in audit.answers], audit.gaps) == (list(tokens), ())


async def test_paused_map_repeats_only_its_failed_unit(released_client, model):
    run = released_client.run("paused-map")
    assert (await run.state()).status == "paused"

    await run.resume()
    state = await run.result()

    assert (state.status, state.output) == ("completed", "Join(Map(a)|Map(b)|Map(c))")
    assert [call.texts for call in model.calls if call.system == "Map"] == [["b"]]
    # The key was passed as a variable, so only the home's vault has it.
    assert model.calls[0].headers["Authorization"] == "Bearer sk-not-a-real-key-0123456789"
    assert (state.usage.calls, state.usage.cost) == (4, pytest.approx(4 * 20e-6))


async def test_audit_archive_verifies_and_schedule_opens(released_client):
    audit = await perdure.verify_audit("audit.zip")
    assert (audit.run_id, audit.run_status, audit.gaps) == ("rejected", "completed", ())
    assert [(answer.person, answer.choice) for answer in audit.answers] == [("counsel", "reject")]
    [schedule] = await released_client.schedules.list()
    assert (schedule.name, schedule.graph, schedule.paused) == ("nightly", "contract", True)


@pytest.mark.skipif(HOME_ARCHIVE.exists(), reason="only for a new format")
async def test_record_home(isolated_project, model, tmp_path, monkeypatch):
    """Run it with `--basetemp /tmp/perdure-fixture`, from a virtual environment in /tmp."""
    # Client and worker identities hold the host name, and an audit archive cannot be edited.
    host_name = socket.gethostname()
    monkeypatch.setattr(socket, "gethostname", lambda: "fixture")
    (tmp_path / "sitecustomize.py").write_text(
        "import socket\nsocket.gethostname = lambda: 'fixture'\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    approval = human("Approve", choices=["approve", "reject"], approvers=["board"], quorum=2)
    contract = chain(agent("Draft"), approval, agent("File"))
    fan_out = map_graph(agent("Map", api_key="${MAP_API_KEY}"))["graph"]
    fan_out = graph([*fan_out["nodes"], agent("Join")], [*fan_out["edges"], edge("Map", "Join")])
    isolated_project.write_file(contract, "contract.yaml")
    isolated_project.write_file(fan_out, "map.yaml")
    variables = {"MAP_API_KEY": "sk-not-a-real-key-0123456789"}

    async with perdure.connect(Path.cwd()) as client:
        names = ("counsel", "controller")
        tokens = {name: await client.people.add(name, ("board",)) for name in names}
        Path("tokens.json").write_text(json.dumps(tokens))
        model.script_replies(LONG_TEXT)
        for run_id, choice in (("half-approved", "approve"), ("rejected", "reject")):
            attachments = [("terms.txt", b"terms")]
            run = await client.start("contract.yaml", "draft", id=run_id, attach=attachments)
            await run.result()
            await run.answer("Agreed.", choice=choice, token=tokens["counsel"])
            await run.result()
        await run.audit("audit.zip")

        model.reply = lambda call: (
            ModelReply(status=401) if call.texts == ["b"] else echo_request(call)
        )
        options = {"variables": variables, "budget": "dollars=5", "prices": {"m": (1, 2)}}
        run = await client.start("map.yaml", "a b c", id="paused-map", **options)
        assert (await run.result()).status == "paused"
        await client.schedules.create("nightly", "contract.yaml", "draft", cron="0 3 * * *")
        await client.schedules.pause("nightly")

    isolated_project.close()
    pack_project_directory(host_name)
    pytest.fail(f"recorded {HOME_ARCHIVE}; commit it")


def pack_project_directory(host_name):
    """Leaves out locks, logs and ports, and masks `host_name` and Python's path in the database."""
    database_path = Path(".perdure/temporal/temporal.db")
    with closing(sqlite3.connect(database_path, autocommit=True)) as database:
        database.execute("DELETE FROM cluster_membership")
        database.execute("VACUUM")
    host = re.escape(host_name)
    local_names = rf"(?<=@){host}|{host}(?=:[0-9a-f]{{8}}-)|{re.escape(sys.base_prefix)}".encode()
    data = re.sub(local_names, lambda match: b"x" * len(match[0]), database_path.read_bytes())
    database_path.write_bytes(data)

    def filter_member(member):
        path = Path(member.name)
        is_server_file = path.parent == database_path.parent and path != database_path
        if is_server_file or path.suffix in (".lock", ".log") or path.name == "workers":
            return None
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    HOME_ARCHIVE.parent.mkdir(exist_ok=True)
    with tarfile.open(HOME_ARCHIVE, "w:xz") as archive:
        archive.add(".", filter=filter_member)
