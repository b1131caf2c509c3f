"""A failed step pauses the run, and `resume` retries only that step."""

import pytest

import perdure
from perdure.wire.runs import FORMAT
from perdure.worker.process import start_worker
from support.graphs import agent, chain, edge, graph, human, literal, node, subgraph
from support.model import FakeModel, ModelReply, echo_request
from support.project import wait_until
from support.workflow_handles import get_workflow_handle


async def test_other_branches_continue_and_resume_retries_only_the_failed_step(run_graph, model):
    model.reply = lambda call: (
        ModelReply(status=404, code="model_not_found")
        if call.body["model"] == "typo"
        else echo_request(call)
    )
    nodes = [
        subgraph("Sub", chain(agent("Before"), agent("Bad", name="typo"))),
        agent("A"),
        human("H"),
        agent("Z"),
    ]
    run, state = await run_graph(
        graph(nodes, [("A", "H"), ("Sub", "Z"), ("H", "Z")], start=["Sub", "A"])
    )
    assert (state.status, len(state.requests), len(model.calls)) == ("paused", 1, 3)
    assert state.error.startswith("Sub.1/Bad.1: ")
    await run.resume()
    assert ((await run.result()).status, len(model.calls)) == ("paused", 4)
    await run.resume(model="good")
    assert (await run.result()).status == "waiting"
    await run.answer("ok")
    assert (await run.result()).output == "Z(Bad(Before(task))|ok)"
    assert [call.system for call in model.calls[4:]] == ["Bad", "Z"]


async def test_a_paused_python_node_does_not_block_another(run_graph, project):
    paused_node = node("Stuck", "python", env={"SOME_KEY": "${LATER_KEY}"})
    nodes = [literal("Code", "print(1)"), paused_node, node("Free", "python")]
    run, state = await run_graph(graph(nodes, [("Code", "Stuck"), ("Code", "Free")]))
    assert (state.status, state.steps) == ("paused", {"Code": 1, "Free": 1})
    project.write_file("LATER_KEY=now\n", ".env")
    await run.resume()
    assert (await run.result()).status == "completed"


async def test_a_worker_rejects_activities_of_a_newer_format_until_it_is_upgraded(
    client, project, model, monkeypatch
):
    for module in ("client.runs.start", "workflows.runtime.base"):
        monkeypatch.setattr(f"perdure.{module}.FORMAT", FORMAT + 1)
    run = await client.start(project.write_file(chain(agent("A"))), "t")
    handle = await get_workflow_handle(client, run.id)

    async def is_rejected():
        pending = (await handle.describe()).raw_description.pending_activities
        return any("needs a newer Perdure" in activity.last_failure.message for activity in pending)

    await wait_until(is_rejected)
    assert not model.calls
    monkeypatch.setattr("perdure.activities.runtime.registry.FORMAT", FORMAT + 1)
    assert (await run.result()).output == "A(t)"


async def test_resume_overrides_the_base_url(run_graph, model):
    model.reply = lambda call: ModelReply(status=401)
    run, _ = await run_graph(chain(agent("A")))
    with FakeModel() as other_model:
        await run.resume(base_url=other_model.url)
        assert (await run.result()).output == "A(task)"


async def test_a_raising_condition_pauses_the_run_and_resume_repeats_no_model_call(
    run_graph, project, model
):
    project.write_file("def check(text):\n    raise KeyError('oops')\n", "functions/edge/check.py")
    run, state = await run_graph(
        graph([agent("A"), agent("B")], [edge("A", "B", condition="check")])
    )
    assert state.status == "paused" and "A -> B" in state.error and "oops" in state.error
    project.write_file("def check(text):\n    return True\n", "functions/edge/check.py")
    await run.resume()
    assert ((await run.result()).output, len(model.calls)) == ("B(A(task))", 2)


@pytest.mark.parametrize("fix", ["file", "variable"])
async def test_resume_accepts_a_corrected_api_key(run_graph, project, model, fix):
    def build_graph_with_key(key):
        return {"vars": {"KEY": key}, **chain(agent("A", api_key="${KEY}"))}

    model.reply = lambda call: (
        "in" if call.headers["Authorization"] == "Bearer right" else ModelReply(status=401)
    )
    run, _ = await run_graph(build_graph_with_key("wrong"))
    with pytest.raises(perdure.Invalid, match="frozen"):
        await run.resume(variables={"TONE": "dry"})
    project.write_file(build_graph_with_key("right" if fix == "file" else "wrong"))
    await run.resume(variables={"KEY": "right"} if fix == "variable" else {})
    assert (await run.result()).output == "in"


async def test_a_key_passed_to_resume_applies_to_later_resumes_and_forks(
    run_graph, project, client, model
):
    def reply(call):
        is_valid_key = call.headers["Authorization"] == "Bearer right"
        return "in" if is_valid_key and call.body["model"] == "m" else ModelReply(status=401)

    model.reply = reply
    definition = chain(agent("A", api_key="${KEY}"), agent("B", api_key="${KEY}", name="typo"))
    run, _ = await run_graph({"vars": {"KEY": "wrong"}, **definition})
    await run.resume(variables={"KEY": "right"})
    assert (await run.result()).error.startswith("B.1")
    await run.resume(model="m")
    assert (await run.result()).output == "in"
    assert (await (await client.fork(run.id, "B", "graph.yaml")).result()).output == "in"


async def test_an_oversized_reply_or_context_pauses_the_run(run_graph, model, monkeypatch):
    monkeypatch.setattr("perdure.activities.models.request_pipeline.MAX_REPLY_CHARACTERS", 2000)
    monkeypatch.setattr("perdure.activities.models.conversation.MAX_CONTEXT_BYTES", 2**20)
    assert "passed 2,000 characters" in (await run_graph(chain(agent("A")), "x" * 3000))[1].error
    assert "over 1 MiB" in (await run_graph(chain(agent("A")), "x" * 2**21))[1].error
    assert len(model.calls) == 1


async def test_reading_an_encrypted_run_without_the_key_names_the_variable(
    isolated_project, monkeypatch
):
    project = isolated_project
    monkeypatch.setenv("PERDURE_ENCRYPTION_KEY", "k" * 32)
    async with start_worker(project.directory, None, print), perdure.connect() as client:
        run = await client.start(project.write_file(chain(agent("A"))), "t")
        await run.result()
        monkeypatch.delenv("PERDURE_ENCRYPTION_KEY")
        async with perdure.connect() as client_without_key:
            with pytest.raises(perdure.PerdureError, match="PERDURE_ENCRYPTION_KEY"):
                await client_without_key.run(run.id).state()
