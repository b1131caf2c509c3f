"""Drives a `Scheduler` without Temporal."""

from perdure.core.messages import Message
from perdure.graph.edges.evaluation import evaluate_edge
from perdure.graph.format import Graph
from perdure.graph.registry import ControlNode
from perdure.graph.scheduling.scheduler import Scheduler
from perdure.graph.scheduling.state import SchedulerState
from support.graphs import graph

TASK = [Message(text="task", source="TASK")]


def build_graph(*args, **options):
    return Graph.model_validate(graph(*args, **options)["graph"])


class SchedulerDriver:
    """Finishes nodes one at a time, by name."""

    def __init__(self, plan):
        self.scheduler = Scheduler(plan, SchedulerState.from_graph(plan, TASK))
        self.state = self.scheduler.state
        self.now = 0
        self.scheduler.advance(0)

    @property
    def running(self):
        return set(self.state.running_nodes)

    def finish(self, name, text="out"):
        scheduler = self.scheduler
        config = scheduler.graph_index.nodes[name].config
        outputs = [Message(text=text)]
        if isinstance(config, ControlNode):
            outputs = config.decide(scheduler.get_inbox(name), scheduler.get_tally(name), self.now)
        edges = scheduler.graph_index.outgoing_edges[name]
        scheduler.finish_node(
            name,
            outputs,
            [
                [evaluate_edge(outgoing_edge, output, output.text) for output in outputs]
                for outgoing_edge in edges
            ],
        )
        scheduler.advance(self.now)

    def run_to_completion(self, get_reply=lambda name, count: "out"):
        while self.running:
            name = min(self.running)
            self.finish(name, get_reply(name, self.state.finish_counts.get(name, 0) + 1))
        return self.state
