"""Preflight and drawing support a new node type through its traits."""

from perdure.core.messages import Message
from perdure.drawing.mermaid import render_mermaid
from perdure.graph.preflight.report import build_preflight_report
from perdure.graph.registry import ControlNode, TriggerThreshold, WorkNode, get_registered_types
from support.graphs import edge, graph, keyword, literal, node


class Committee(WorkNode):
    one_output = True
    shape = "stadium"

    def get_caption_parts(self):
        return "committee", "3 votes"

    def get_model_call_range(self):
        return 3, 5


class EveryFourth(ControlNode):
    def get_fixed_output(self):
        return Message(text="done")

    def withholds_first_output(self):
        return True

    def get_trigger_threshold(self):
        return TriggerThreshold(count=4, resets_on_emit=True)


def test_preflight_and_drawing_use_the_traits_of_a_new_node_type(load_content, monkeypatch):
    monkeypatch.setitem(get_registered_types("node"), "committee", Committee)
    monkeypatch.setitem(get_registered_types("node"), "every_fourth", EveryFourth)
    loaded_graph = load_content(
        graph(
            [
                node("Vote", "committee"),
                node("Count", "every_fourth"),
                literal("Unused", "x"),
                literal("End", "x"),
            ],
            [
                ("Vote", "Vote"),
                ("Vote", "Count"),
                ("Count", "Vote"),
                ("Count", "End"),
                edge("Count", "Unused", condition=keyword(any=["never"])),
            ],
        )
    )
    report = build_preflight_report(loaded_graph)
    assert (report.calls.best, report.calls.worst) == (4 * 3, 4 * 5)
    [warning] = report.warnings
    assert "node 'Unused' never runs" in warning.text
    assert '(["Vote<br><small>committee · 3 votes</small>"])' in render_mermaid(loaded_graph.plan)
