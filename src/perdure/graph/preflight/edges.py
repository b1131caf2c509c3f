"""Predicts whether edges fire, for any output of a model or a person."""

from collections.abc import Iterable
from contextlib import suppress
from copy import replace
from itertools import combinations

from perdure.errors import StepError
from perdure.graph.edges.conditions import ChoiceCondition, FunctionCondition, KeywordCondition
from perdure.graph.edges.evaluation import evaluate_edge, get_edge_placement
from perdure.graph.edges.expressions import ExpressionCondition
from perdure.graph.edges.processors import RegexExtract
from perdure.graph.format import Edge, Node
from perdure.graph.registry import Condition

_OPPOSITE_FUNCTIONS = (
    {"code_pass", "code_fail"},
    {"should_stop_loop", "need_reflection_loop"},
    {"contains_keyword", "not_contains_keyword"},
)
_MAX_EDGES_COMPARED = 20


def get_condition(edge: Edge) -> Condition | None:
    return edge.condition.config if edge.condition else None


def predict_edge_firing(edge: Edge, source: Node) -> bool | None:
    """Return True if `edge` fires for every output of `source`, False if for none, else None."""
    if edge.is_error_edge:
        return None
    output = source.config.get_fixed_output()
    if output and get_edge_placement(edge) != "activity":
        with suppress(StepError):  # a run reports the error; use the condition alone here
            return evaluate_edge(edge, output, str(output.text)).has_fired
    passes = _predict_condition(get_condition(edge), source)
    return None if passes and can_drop_message(edge) else passes


def can_drop_message(edge: Edge) -> bool:
    """Return whether the edge's processor can drop a message that passed its condition."""
    if not (edge.process and edge.carry_data):
        return False
    processor = edge.process.config
    if isinstance(processor, RegexExtract):
        return processor.on_no_match == "drop"
    return getattr(processor, "name", "") not in ("uppercase_payload", "code_save_and_run")


def _predict_condition(condition: Condition | None, source: Node) -> bool | None:
    if condition is None:
        return True
    if isinstance(condition, ChoiceCondition) and source.config.get_choices() is not None:
        passing_choices = _get_passing_choices(condition, source)
        if not passing_choices:
            return False
        return True if passing_choices == _get_choices(source) else None
    never_holds = _get_builtin_name(condition) == "always_false" or _is_excluded_by(
        condition, condition
    )
    return False if never_holds else None


def _get_choices(source: Node) -> set[str]:
    return set(source.config.get_choices() or ())


def _get_passing_choices(condition: ChoiceCondition, source: Node) -> set[str]:
    return {choice for choice in _get_choices(source) if _accepts_choice(condition, choice)}


def _accepts_choice(condition: ChoiceCondition, choice: str) -> bool:
    return bool(condition.holds("", {"metadata": {"choice": choice}}))


def _get_builtin_name(condition: Condition | None) -> str | None:
    return (
        condition.name
        if isinstance(condition, FunctionCondition) and not condition.in_catalog
        else None
    )


def _is_excluded_by(accepting: Condition | None, rejecting: Condition | None) -> bool:
    """Return whether each keyword in `accepting.any` contains one in `rejecting.none`."""
    if not (isinstance(accepting, KeywordCondition) and isinstance(rejecting, KeywordCondition)):
        return False
    if (
        accepting.regex
        or not accepting.any
        or (rejecting.case_sensitive and not accepting.case_sensitive)
    ):
        return False
    return not any(
        replace(rejecting, any=(), regex=()).holds(keyword, {}) for keyword in accepting.any
    )


def is_mutually_exclusive(first_edge: Edge, second_edge: Edge) -> bool:
    """Return whether no single output can fire both edges."""
    if first_edge.is_error_edge or second_edge.is_error_edge:
        return first_edge.error_codes.isdisjoint(second_edge.error_codes)
    first, second = get_condition(first_edge), get_condition(second_edge)
    if isinstance(first, ChoiceCondition) and isinstance(second, ChoiceCondition):
        choices = (*first.any, *second.any)
        return bool(choices) and not any(
            _accepts_choice(first, choice) and _accepts_choice(second, choice) for choice in choices
        )
    if isinstance(first, ExpressionCondition) and isinstance(second, ExpressionCondition):
        return first.is_negation_of(second)
    are_opposites = {_get_builtin_name(first), _get_builtin_name(second)} in _OPPOSITE_FUNCTIONS
    return are_opposites or _is_excluded_by(first, second) or _is_excluded_by(second, first)


def is_exhaustive(edges: Iterable[Edge], source: Node) -> bool:
    """Return whether every output of `source` fires at least one of `edges`."""
    edges = list(edges)
    if any(predict_edge_firing(edge, source) for edge in edges):
        return True
    conditions = [get_condition(edge) for edge in edges if not can_drop_message(edge)]
    covered_choices = {
        *_get_passing_choices(condition, source)
        for condition in conditions
        if isinstance(condition, ChoiceCondition)
    }
    if covered_choices and covered_choices == _get_choices(source):
        return True
    return any(
        _is_exhaustive_pair(*pair) for pair in combinations(conditions[:_MAX_EDGES_COMPARED], 2)
    )


def _is_exhaustive_pair(first: Condition | None, second: Condition | None) -> bool:
    if isinstance(first, KeywordCondition) and isinstance(second, KeywordCondition):
        return first.case_sensitive == second.case_sensitive and any(
            not (rejecting.any or rejecting.regex or accepting.none)
            and {*rejecting.none} <= {*accepting.any}
            for accepting, rejecting in ((first, second), (second, first))
        )
    if isinstance(first, ExpressionCondition) and isinstance(second, ExpressionCondition):
        return first.is_negation_of(second)
    return {_get_builtin_name(first), _get_builtin_name(second)} in _OPPOSITE_FUNCTIONS
