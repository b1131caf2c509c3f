"""One archive of each format version is committed, and must always pass verification."""

from pathlib import Path

import pytest

from perdure import verify_audit
from perdure.audit.archive import ARCHIVE_FORMAT
from perdure.errors import Invalid
from support.graphs import agent, dynamic_edge, edge, graph, human, literal, node

ARCHIVES_DIRECTORY = Path(__file__).parent / "archives"


def get_archive_path(format_version):
    return ARCHIVES_DIRECTORY / f"format-{format_version}.zip"


@pytest.mark.skipif(get_archive_path(ARCHIVE_FORMAT).exists(), reason="only for a new format")
async def test_record_an_archive_of_the_current_format(run_graph, client, model):
    model.script_replies("A clause. " * 150)
    nodes = [
        node("In", "passthrough"),
        agent("Draft"),
        human("Sign-off", choices=["approve", "reject"], approvers=["legal"]),
        literal("Shred", "shredded"),
        agent("File"),
    ]
    edges = [
        edge("In", "Draft", dynamic=dynamic_edge()),
        ("Draft", "Sign-off"),
        edge("Sign-off", "Shred", condition={"type": "choice", "config": {"any": "reject"}}),
        edge("Sign-off", "File", condition={"type": "choice", "config": {"any": "approve"}}),
    ]
    token = await client.people.add("counsel", ("legal",))
    run, _ = await run_graph(graph(nodes, edges), "café 合同", id="contract", prices={"m": (1, 2)})
    await run.resume()
    await run.result()
    with pytest.raises(Invalid):
        await run.answer(choice="reject")
    await run.answer("d'accord", choice="approve", token=token, attach=[("note.txt", b"seen")])
    assert (await run.ending()).status == "completed"
    await run.audit(get_archive_path(ARCHIVE_FORMAT))
    pytest.fail(f"recorded {get_archive_path(ARCHIVE_FORMAT)}; commit it")


@pytest.mark.parametrize("format_version", range(1, ARCHIVE_FORMAT + 1))
async def test_archive_of_each_released_format_verifies(format_version):
    audit = await verify_audit(get_archive_path(format_version))
    assert (audit.run_status, audit.gaps) == ("completed", ())
    assert [(answer.person, answer.choice) for answer in audit.answers] == [("counsel", "approve")]
