"""The function node's activities."""

from perdure.graph.nodes.function import FunctionNode
from perdure.wire.activity_spec import ActivitySpec
from perdure.wire.effects import EffectCall, EffectResult, simulate_effect

CALL_FUNCTION, CALL_CODE_FUNCTION = (
    ActivitySpec(
        name,
        FunctionNode,
        EffectCall,
        EffectResult,
        writes_workspace=True,
        runs_generated_code=runs_generated_code,
        simulate=simulate_effect,
    )
    for name, runs_generated_code in (("call_function", False), ("call_code_function", True))
)
