"""A failure's code travels from its source to clients, and stored text without one is mapped."""

import pytest
from temporalio.exceptions import ApplicationError, TimeoutError, TimeoutType

from perdure.wire.failures import CodedStepError, FailureCode, StepFailure
from perdure.wire.nodes.agent import ModelResponse
from perdure.wire.runs import RunSnapshot
from support.graphs import agent, chain, human, map_graph, subgraph

RELEASED_BUDGET_MESSAGE = "the budget has no room for another model call (2 of 2 calls spent)"


def list_codes(state):
    return [(failure.step, failure.code) for failure in state.failures]


@pytest.mark.parametrize(
    ("error", "expected_code"),
    [
        (ApplicationError("any wording", type="out_of_budget"), "out_of_budget"),
        (ApplicationError(RELEASED_BUDGET_MESSAGE, type="step_failed"), "step_failed"),
        (ApplicationError(RELEASED_BUDGET_MESSAGE), "out_of_budget"),
        (ApplicationError("any wording", type="ValueError"), "step_failed"),
        (
            TimeoutError("lost", type=TimeoutType.HEARTBEAT, last_heartbeat_details=[]),
            "step_failed",
        ),
    ],
)
def test_error_type_takes_precedence_over_the_message(error, expected_code):
    converted = CodedStepError.from_temporal_error(error)
    assert (str(converted), converted.code) == (error.message, expected_code)


@pytest.mark.parametrize("code", FailureCode)
def test_explicit_code_survives_storage(code):
    failure = StepFailure(step="A.1", cause=RELEASED_BUDGET_MESSAGE, code=code)
    assert StepFailure.model_validate_json(failure.encode()).code == code


def test_released_payloads_get_a_code():
    failure = StepFailure.model_validate({"step": "A.1", "cause": RELEASED_BUDGET_MESSAGE})
    response = ModelResponse.model_validate({"flaw": "cut", "reason": RELEASED_BUDGET_MESSAGE})
    memo = {"name": "g", "project": "", "status": "paused", "problems": [str(failure)]}
    assert failure.code == response.get_failure_code() == "out_of_budget"
    assert RunSnapshot.model_validate(memo).list_failures() == (failure,)


async def test_budget_failure_of_a_unit_is_not_skipped(run_graph):
    graph = map_graph(agent("M"), max_parallel=1, on_error="skip")
    run, state = await run_graph(graph, "a b", budget="calls=1")
    assert (state.status, state.skipped) == ("paused", ())
    assert [failure.code for failure in state.failures] == ["out_of_budget"]
    await run.cancel()


async def test_failed_run_reports_the_code_of_a_nested_step(run_graph):
    graph = chain(subgraph("Sub", chain(agent("A"), agent("B"))))
    _, state = await run_graph(graph, budget="calls=1", on_failure="fail")
    assert (state.status, list_codes(state)) == ("failed", [("Sub.1/B.1", "out_of_budget")])


async def test_expired_request_has_its_own_code(run_graph):
    run, _ = await run_graph(chain(human("Ask", timeout=1)), on_failure="fail")
    state = await run.ending()
    assert list_codes(state) == [("Ask.1", "request_expired")]


async def test_schema_mismatch_has_its_own_code(run_graph):
    run, state = await run_graph(chain(agent("A", output_schema={"type": "object"})))
    assert (state.status, list_codes(state)) == ("paused", [("A.1", "schema_mismatch")])
    await run.cancel()
