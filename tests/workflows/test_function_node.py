"""The `function` node, and the guarantees of the effect ledger that it shares with other nodes."""

import asyncio
import json
import sys

import pytest

import perdure
from support import mcp_server
from support.effects import PaymentService, reset_to_start
from support.graphs import chain, edge, graph, map_graph, node
from support.project import Project, wait_until, wait_until_sync

MCP_SERVER_CONFIG = {"command": sys.executable, "args": [mcp_server.__file__]}
INVOICE = '{"vendor": "a", "amount": 19.90}'


@pytest.fixture
def payments(project):
    return PaymentService(project)


def pay_node(to="{{ data.vendor }}", **config):
    return node("Pay", "function", name="pay", arguments={"to": to}, **config)


async def test_a_read_only_function_emits_json_and_is_no_effect(run_graph, payments):
    check = node("Check", "function", name="is_known", arguments={"name": "{{ data.vendor }}"})
    run, state = await run_graph(chain(check), INVOICE)
    assert (state.output, await run.effects()) == ("true", [])


async def test_a_fork_and_a_reset_get_the_recorded_result(run_graph, client, payments):
    run, state = await run_graph(chain(pay_node(approve=True)), INVOICE)
    assert json.loads(state.requests[0].inputs[0].text)["arguments"] == {"to": "a"}
    assert payments.list_calls() == []
    await run.answer(choice="approve")
    expected = '{"paid": "a", "number": 1}'
    assert (await run.result()).output == expected

    fork = await client.fork(run.id, "Pay")
    assert (await fork.result()).output == expected
    await reset_to_start(client, run.id)
    assert (await run.result()).output == expected
    [effect], [reused_effect] = await run.effects(), await fork.effects()
    assert payments.list_calls() == [["a", effect.key]]
    assert (effect.status, effect.result, effect.is_reused) == ("completed", expected, False)
    assert (reused_effect.is_reused, reused_effect.approvals[0].run_id) == (True, run.id)


@pytest.mark.parametrize(
    ("choice", "recipients", "output"),
    [("repeat", ["a", "b"], {"paid": "b", "number": 2}), ("skip", ["a"], {"effect": "skip"})],
)
async def test_a_different_request_asks_first(
    run_graph, client, project, payments, choice, recipients, output
):
    run, _ = await run_graph(chain(pay_node()), INVOICE)
    fork = await client.fork(run.id, "Pay", project.write_file(chain(pay_node("b")), "new.yaml"))
    assert "A different request" in (await fork.result()).requests[0].description
    await fork.answer(choice=choice)
    assert json.loads((await fork.result()).output) == output
    assert payments.list_recipients() == recipients
    assert len(set(payments.list_keys())) == len(recipients)


@pytest.mark.parametrize(
    ("choice", "call_count", "fork_status"),
    [("repeat", 2, "completed"), ("done", 1, "completed"), ("skip", 1, "waiting")],
)
async def test_an_unknown_outcome_asks(
    run_graph, client, payments, choice, call_count, fork_status
):
    payments.enable_fault("crash")
    run, state = await run_graph(chain(pay_node()), INVOICE)
    assert state.requests[0].choices == ("repeat", "done", "skip")
    await run.answer(choice=choice)
    assert (await run.result()).status == "completed"
    fork = await client.fork(run.id, "Pay")
    assert (await fork.result()).status == fork_status
    assert payments.list_keys() == payments.list_keys()[:1] * call_count


async def test_a_timeout_is_an_unknown_outcome(run_graph, payments):
    payments.enable_fault("block")
    _, state = await run_graph(chain(pay_node(timeout=0.3)), INVOICE)
    assert "did not finish within 0.3 seconds" in state.requests[0].description


async def test_an_idempotent_request_is_retried_with_its_key(run_graph, payments):
    payments.enable_fault("crash")
    _, state = await run_graph(chain(pay_node(idempotent=True)), INVOICE)
    first_key, second_key = payments.list_keys()
    assert (state.status, first_key) == ("completed", second_key)


async def test_an_exception_pauses_and_resume_calls_again(run_graph, payments):
    payments.enable_fault("refuse")
    run, state = await run_graph(chain(pay_node()), INVOICE)
    assert (state.status, state.error) == ("paused", "Pay.1: ValueError: the account is closed")
    payments.disable_fault("refuse")
    await run.resume()
    assert (await run.result()).status == "completed"
    assert [effect.status for effect in await run.effects()] == ["failed", "completed"]


async def test_a_rejected_request_is_not_sent(run_graph, payments):
    run, _ = await run_graph(chain(pay_node(approve=True)), INVOICE)
    await run.answer(choice="reject")
    assert "the answer is 'reject'" in (await run.result()).error
    await run.resume()
    assert (await run.result()).status == "waiting"
    assert payments.list_calls() == []


async def test_concurrent_runs_with_one_key_send_once(client, project, payments):
    path = project.write_file(chain(pay_node(idempotency_key="pay-{{ data.vendor }}")))
    payments.enable_fault("block")
    runs = [await client.start(path, INVOICE) for _ in range(3)]
    await wait_until(payments.list_calls)
    payments.disable_fault("block")
    states = await asyncio.gather(*(run.result() for run in runs))
    assert [state.output for state in states] == ['{"paid": "a", "number": 1}'] * 3
    assert payments.list_calls() == [["a", "pay-a"]]


async def test_a_fork_of_one_unit_does_not_repeat_its_siblings(run_graph, client, payments):
    run, _ = await run_graph(map_graph(pay_node("{{ text }}"), max_parallel=1), "a b c")
    fork = await client.fork(run.id, (await run.effects())[0].step)
    assert (await fork.result()).status == "completed"
    assert payments.list_recipients() == ["a", "b", "c"]


async def test_a_credential_is_resolved_only_in_the_graph_s_own_text(run_graph, project, payments):
    project.write_file("PAY_TOKEN=token-0123456789\n", ".env")
    run, _ = await run_graph(chain(pay_node("${PAY_TOKEN}+{{ text }}")), "${secret:PAY_TOKEN}")
    assert payments.list_recipients() == ["token-0123456789+${secret:PAY_TOKEN}"]
    assert "token-0123456789" not in str(await run.effects())


async def test_a_cancelled_effect_is_listed_and_audited(client, project, payments):
    payments.enable_fault("block")
    run = await client.start(project.write_file(chain(pay_node())), INVOICE)
    await wait_until(payments.list_calls)
    await run.cancel()
    await run.audit("run.zip")
    for [effect] in (await run.effects(), (await perdure.verify_audit("run.zip")).effects):
        assert (effect.status, effect.is_in_journal) == ("unknown", False)


async def test_a_fork_writes_a_file_to_its_own_workspace(run_graph, client):
    arguments = {"path": "invoice.json", "content": "{{ text }}"}
    run, _ = await run_graph(chain(node("Save", "function", name="save_file", arguments=arguments)))
    fork = await client.fork(run.id, "Save")
    assert (await fork.result()).status == "completed"
    assert list(await fork.files()) == ["invoice.json"]


async def test_numbers_keep_their_value(run_graph, project):
    project.write_file(
        "from decimal import Decimal\n"
        "def describe(id: int, price: float, rate: Decimal): return f'{id} {price} {rate}'",
        "functions/function_calling/numbers_.py",
    )
    describe = node(
        "Describe",
        "function",
        name="describe",
        arguments={key: f"{{{{ data.{key} }}}}" for key in ("id", "price", "rate")},
    )
    task = '{"id": 12345678901234567890, "price": 19.90, "rate": 0.12345678901234567890123}'
    _, state = await run_graph(chain(describe), task)
    assert state.output == "12345678901234567890 19.9 0.12345678901234567890123"


async def test_an_mcp_tool_is_an_effect_unless_it_is_read_only(run_graph):
    tooling = {"type": "mcp_local", "config": MCP_SERVER_CONFIG}
    add = node(
        "Add", "function", name="add", arguments={"a": 2, "b": "{{ data }}"}, tooling=tooling
    )
    run, state = await run_graph(
        chain(add, node("Crash", "function", name="crash", tooling=tooling)), "3"
    )
    assert (await run.steps("Add"))[0].outputs[0].text == "5"
    assert state.requests[0].choices == ("repeat", "done", "skip")
    assert [(effect.step, effect.status) for effect in await run.effects()] == [
        ("Crash.1", "unknown")
    ]


@pytest.mark.parametrize(
    ("config", "code"),
    [
        ({"arguments": {"to": "a", "amount": "many"}}, "function_error"),
        ({"arguments": {"to": "{{ data.missing }}"}}, "expression_error"),
        ({"arguments": {"to": "a"}, "idempotency_key": "{{ '' }}"}, "expression_error"),
    ],
)
async def test_an_error_edge_receives_the_failure(run_graph, payments, config, code):
    nodes = [node("Pay", "function", name="pay", **config), node("Triage", "passthrough")]
    _, state = await run_graph(
        graph(nodes, [edge("Pay", "Triage", condition={"type": "error"})]), INVOICE
    )
    assert (json.loads(state.output)["code"], payments.list_calls()) == (code, [])


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"name": "save_fil"}, "did you mean 'save_file'"),
        ({"name": "file:All"}, "several functions"),
        ({"name": "call_user"}, "use a human node"),
        ({"name": "save_file", "arguments": {"path": "{{ data."}}, "must be a valid template"),
        (
            {
                "name": "a",
                "tooling": {"type": "mcp_local", "approve": True, "config": {"command": "x"}},
            },
            "put it beside",
        ),
    ],
)
def test_validate_reports_invalid_config(tmp_path, config, expected):
    path = Project(tmp_path).write_file(chain(node("Call", "function", **config)))
    assert expected in Project(tmp_path).run_command("validate", path, "--json").stdout


def test_simulation_calls_no_function(project, payments):
    path = project.write_file(chain(pay_node(approve=True)))
    result = project.run_json_command("run", path, "--task", INVOICE, "--simulate")
    assert (result["status"], payments.list_calls()) == ("completed", [])


def test_a_killed_worker_does_not_send_again(isolated_project):
    project, payments = isolated_project, PaymentService(isolated_project)
    payments.enable_fault("block")
    path = project.write_file(chain(pay_node(idempotency_key="invoice-1")))
    project.spawn_command("run", path, "--task", INVOICE, "--id", "r")
    wait_until_sync(payments.list_calls)
    project.close()
    payments.disable_fault("block")
    assert project.run_json_command("resume", "r")["requests"][0]["choices"][0] == "repeat"
    assert project.run_json_command("answer", "r", "--choice", "done")["status"] == "completed"
    assert "Pay.1: pay (confirmed)" in project.run_command("effects", "r").stdout
    assert "effect blocked by Pay.1 of r" in project.run_command("show", "r").stdout
    assert project.run_json_command("run", path, "--task", INVOICE)["status"] == "completed"
    assert payments.list_recipients() == ["a"]
