"""The http node's activity."""

from perdure.graph.nodes.http import HttpNode
from perdure.wire.activity_spec import ActivitySpec
from perdure.wire.effects import EffectCall, EffectResult, simulate_effect

SEND_HTTP = ActivitySpec("send_http", HttpNode, EffectCall, EffectResult, simulate=simulate_effect)
