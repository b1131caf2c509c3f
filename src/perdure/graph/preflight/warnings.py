"""Finds likely mistakes in a valid graph, which a run would reveal only after model calls."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations, islice

from perdure.graph.config.source import Problem, SourceLocation
from perdure.graph.edges.conditions import KeywordCondition
from perdure.graph.format import Edge
from perdure.graph.loading.checks import ParsedGraph, find_reachable
from perdure.graph.preflight.edges import get_condition, is_exhaustive, is_mutually_exclusive
from perdure.graph.preflight.reachability import Loop, LoopScope, ReachabilityAnalysis

_MAX_NAMES_SHOWN = 5
_MAX_PAIRS_COMPARED = 200
_MAX_TRACE_DEPTH = 50

type PreflightWarning = tuple[str | Edge, str]
"""The node id or edge whose source location is reported, and the message."""


def collect_warnings(analysis: ReachabilityAnalysis, parsed_graph: ParsedGraph) -> list[Problem]:
    """Run every check on one graph. `parsed_graph` supplies the source locations."""
    edge_locations = {(edge.source, edge.target): location for edge, location in parsed_graph.edges}

    def get_location(subject: str | Edge) -> SourceLocation:
        if isinstance(subject, Edge):
            return edge_locations[subject.source, subject.target]
        return parsed_graph.node_locations[subject]

    checks = (
        _find_unreachable_nodes,
        _find_infinite_loops,
        _find_misplaced_loop_guards,
        _find_multi_entry_loops,
        _find_negatable_keywords,
    )
    return [
        Problem(get_location(subject), message, is_error=False)
        for check in checks
        for subject, message in check(analysis)
    ]


def _find_unreachable_nodes(analysis: ReachabilityAnalysis) -> Iterator[PreflightWarning]:
    """Report connected nodes whose triggers cannot fire. The loader reports unconnected ones."""
    edges = analysis.graph_index.outgoing_edges
    connected_nodes = find_reachable(
        analysis.start_nodes,
        lambda node_id: (edge.target for edge in edges[node_id] if edge.trigger),
    )
    incoming_edges = {
        edge.target: edge
        for node_id in edges
        if node_id in connected_nodes
        for edge in edges[node_id]
        if edge.trigger
    }
    for node_id, edge in incoming_edges.items():
        if node_id in analysis.reachable_nodes:
            continue
        if edge.source not in analysis.reachable_nodes:
            reason = f"nor does '{edge.source}', which would trigger it"
        elif edge.source in analysis.non_emitting_nodes:
            reason = f"'{edge.source}' never emits"
        else:
            reason = (
                f"nothing that '{edge.source}' emits can cross the edge {edge}; fix its condition"
            )
        yield node_id, f"node '{node_id}' never runs: {reason}"


def _find_infinite_loops(analysis: ReachabilityAnalysis) -> Iterator[PreflightWarning]:
    reported_nodes: set[str] = set()
    for loop in analysis.iterate_loops():
        for scope in loop.scopes:
            if reported_nodes.isdisjoint(loop.members) and _is_infinite_loop(analysis, scope):
                reported_nodes.update(loop.members)
                round_limit = scope.layout.get_round_limit()
                limit_clause = ", and with a timer it has no cap"
                if round_limit:
                    limit_clause = f" but its cap of {round_limit} rounds"
                hint = "add an edge that leaves it, on a condition or from a loop_counter"
                yield (
                    str(scope.entry),
                    f"{_describe_loop(loop.members)} has no way out{limit_clause}; {hint}",
                )


def _is_infinite_loop(analysis: ReachabilityAnalysis, scope: LoopScope) -> bool:
    """Return whether `scope` has no exit edge and every possible round triggers another."""
    if analysis.list_exit_edges(scope):
        return False
    # Fixed point: remove each node after which the loop can stop, then recheck its sources.
    repeating_nodes = set(scope.layout.slot_by_node)
    pending_nodes = list(repeating_nodes)
    while pending_nodes:
        node_id = pending_nodes.pop()
        if node_id not in repeating_nodes:
            continue
        edges = analysis.outgoing_triggers[node_id]
        repeating_edges = [edge for edge in edges if edge.target in repeating_nodes]
        if any(
            edge.target not in repeating_nodes
            and edge.target not in analysis.innermost_scopes[node_id]
            for edge in edges
        ):
            # The node exits an inner loop, so none of that loop's members is certain to repeat.
            stopping_nodes = repeating_nodes.intersection(scope.get_item(node_id).members)
        elif any(map(analysis.is_always_firing, repeating_edges)) or (
            analysis.is_always_emitting(node_id)
            and is_exhaustive(repeating_edges, analysis.effective_nodes[node_id])
        ):
            continue
        else:
            stopping_nodes = {node_id}
        repeating_nodes -= stopping_nodes
        pending_nodes += [
            edge.source
            for stopping_node in stopping_nodes
            for edge in analysis.incoming_triggers[stopping_node]
        ]
    return scope.entry in repeating_nodes


def _find_misplaced_loop_guards(analysis: ReachabilityAnalysis) -> Iterator[PreflightWarning]:
    for node_id, node in analysis.nodes.items():
        config = node.config
        is_loop_guard = config.has_deadline or config.withholds_first_output()
        if node_id not in analysis.reachable_nodes or not is_loop_guard:
            continue
        triggers = analysis.incoming_triggers[node_id]
        if edge := next(filter(partial(_is_premature_loop_exit, analysis), triggers), None):
            loop = analysis.innermost_scopes[edge.source]
            loop_description = _describe_loop([*loop.layout.slot_by_node])
            message = (
                f"the {node.type} '{node_id}' lies outside {loop_description}, so "
                f"the edge {edge} leaves that loop the first time it fires; add an edge from "
                f"'{node_id}' back to '{loop.entry}'"
            )
            yield node_id, message
        elif node_id in analysis.non_emitting_nodes:
            message = f"the {node.type} '{node_id}' is in no loop, so it runs once and never emits"
            yield node_id, f"{message}; put it in the loop that it should end"


def _is_premature_loop_exit(analysis: ReachabilityAnalysis, edge: Edge) -> bool:
    loop = analysis.innermost_scopes[edge.source]
    if edge.target in loop:
        return False
    if not analysis.root_scope.get_item(edge.target).is_loop:
        return True
    # An outer loop's guard may be triggered when the inner loop ends, but not while it continues.
    internal_edges = [
        other for other in analysis.outgoing_triggers[edge.source] if other.target in loop
    ]
    if analysis.is_always_firing(edge):
        return bool(internal_edges)
    is_conditional = analysis.predict_firing(edge) is None
    return is_conditional and any(other.condition == edge.condition for other in internal_edges)


def _find_multi_entry_loops(analysis: ReachabilityAnalysis) -> Iterator[PreflightWarning]:
    for loop in analysis.iterate_loops():
        if pair := _find_conflicting_entries(analysis, loop):
            message = (
                f"{_describe_loop(loop.members)} can be entered at both '{pair[0]}' and "
                f"'{pair[1]}', which fails the run; keep one way in, and give other edges into it "
                "`trigger: false`"
            )
            yield pair[1], message


def _find_conflicting_entries(analysis: ReachabilityAnalysis, loop: Loop) -> tuple[str, str] | None:
    """Return two entries of `loop` whose triggers are not mutually exclusive, if any."""
    members = set(loop.members)
    entry_paths: list[tuple[str, dict[str, Edge]]] = []
    for entry in loop.entries if len(loop.entries) > 1 else ():
        entry_paths += [(entry, {})] * (entry in analysis.start_nodes)
        edges = (edge for edge in analysis.incoming_triggers[entry] if edge.source not in members)
        entry_paths += [
            (entry, _trace_required_edges(analysis, edge))
            for edge in islice(edges, _MAX_TRACE_DEPTH)
        ]
    pairs = (pair for pair in combinations(entry_paths, 2) if pair[0][0] != pair[1][0])
    for (first_entry, first), (second_entry, second) in islice(pairs, _MAX_PAIRS_COMPARED):
        if not any(
            is_mutually_exclusive(first[node_id], second[node_id])
            for node_id in first.keys() & second.keys()
        ):
            return first_entry, second_entry
    return None


def _trace_required_edges(analysis: ReachabilityAnalysis, edge: Edge) -> dict[str, Edge]:
    """Return, by single-output source, the edge that must fire for `edge` to fire."""
    required_edges = {}
    for _ in range(_MAX_TRACE_DEPTH):
        source = edge.source
        if analysis.has_single_output(source):
            required_edges[source] = edge
        if source in analysis.start_nodes or len(analysis.incoming_triggers[source]) != 1:
            break
        [edge] = analysis.incoming_triggers[source]
    return required_edges


def _find_negatable_keywords(analysis: ReachabilityAnalysis) -> Iterator[PreflightWarning]:
    for node_id, node in analysis.nodes.items():
        if node_id not in analysis.reachable_nodes or not node.config.waits_for_person:
            continue
        conditions = (
            (edge, get_condition(edge)) for edge in _list_human_output_edges(analysis, node_id)
        )
        keyword_edges = [
            (edge, condition)
            for edge, condition in conditions
            if isinstance(condition, KeywordCondition)
        ]
        keywords = [
            keyword
            for _, condition in keyword_edges
            for keyword in (*condition.any, *condition.none)
        ]
        matches = (
            (edge, keyword)
            for edge, condition in keyword_edges
            for keyword in _iterate_negatable_words(condition)
        )
        for edge, keyword in islice(matches, 1):
            choices_hint = "" if node.config.get_choices() else f"give '{node_id}' `choices`, and "
            example = _build_negation_example(keyword, keywords)
            message = (
                f"the edge {edge} looks for '{keyword}' in what a person writes, and "
                f"'{example}' contains it too; {choices_hint}use a condition of `type: choice`"
            )
            yield edge, message


def _list_human_output_edges(analysis: ReachabilityAnalysis, human_node_id: str) -> list[Edge]:
    """Return the edges that see the node's answer, directly or through a forwarding node."""
    edges = analysis.graph_index.outgoing_edges
    forwarding_nodes = [
        edge.target
        for edge in edges[human_node_id]
        if analysis.nodes[edge.target].config.forwards_inputs
        and edge.carry_data
        and not edge.process
    ]
    return [edge for node_id in (human_node_id, *forwarding_nodes) for edge in edges[node_id]]


def _build_negation_example(keyword: str, keywords: list[str]) -> str:
    default_example = f"不{keyword}" if "\u4e00" <= keyword[0] <= "\u9fff" else f"not {keyword}"
    return next(
        (other for other in keywords if other.endswith(keyword) and other != keyword),
        default_example,
    )


def _iterate_negatable_words(condition: KeywordCondition) -> Iterator[str]:
    """Yield the alphabetic keywords, unlike `<DONE>`, whose negation `condition` accepts."""
    normalize_case = str if condition.case_sensitive else str.lower
    for keyword in condition.any or condition.none:
        is_excluded = condition.any and any(
            normalize_case(keyword) in normalize_case(excluded) for excluded in condition.none
        )
        if keyword.replace(" ", "").isalpha() and not is_excluded:
            yield keyword


def _describe_loop(members: Sequence[str]) -> str:
    names = ", ".join(f"'{node_id}'" for node_id in members[:_MAX_NAMES_SHOWN])
    omitted_count = len(members) - _MAX_NAMES_SHOWN
    return f"the loop of {names}" + (f" and {omitted_count} more" if omitted_count > 0 else "")
