"""Graphs for the approval tests."""

from support.graphs import agent, edge, graph, human


def build_sign_off_graph(**options):
    """Build a graph that routes on the choice of `Sign-off`, a human node with `options`."""

    def build_choice_edge(choice, target):
        return edge("Sign-off", target, condition={"type": "choice", "config": {"any": [choice]}})

    targets = {"approve": "Signed", "reject": "Declined", "revise": "Draft"}
    nodes = [
        agent("Draft"),
        human("Sign-off", choices=list(targets), **options),
        agent("Signed"),
        agent("Declined"),
    ]
    edges = [("Draft", "Sign-off"), *(build_choice_edge(*item) for item in targets.items())]
    return graph(nodes, edges, end=["Signed", "Declined"])
