"""Preflight reports hold for simulations of random graphs with random replies."""

import random

import perdure
from support.graphs import agent, edge, graph, keyword, literal, node

CONDITIONS = [None, None, None, keyword(any=["x"]), keyword(none=["x"]), keyword(any=["y"])]


def generate_graph(rng):
    def generate_node(name):
        limit, reset = rng.randint(1, 4), rng.random() < 0.8
        counter = node(name, "loop_counter", max_iterations=limit, reset_on_emit=reset)
        return rng.choice([agent(name)] * 4 + [counter] * 2 + [literal(name, rng.choice("xz"))])

    names = [f"N{index}" for index in range(rng.randint(2, 7))]
    pairs = {
        (names[max(0, index - rng.randint(1, 2))], names[index]) for index in range(1, len(names))
    }
    pairs |= {(rng.choice(names[:-1]), rng.choice(names)) for _ in range(rng.randint(0, 6))}
    edges = [
        edge(*pair, condition=rng.choice(CONDITIONS), trigger=rng.random() < 0.95)
        for pair in sorted(pairs)
    ]
    return graph([*map(generate_node, names[:-1]), agent(names[-1])], edges, max_iterations=3)


def test_simulations_agree_with_the_preflight_report(isolated_project):
    reached_end_count = failed_count = 0
    for seed in range(250):
        rng = random.Random(seed)
        content = generate_graph(rng)
        report = perdure.preflight(file := isolated_project.write_file(content))
        texts = [warning.text for warning in report.warnings]
        unreachable_nodes = {text.split("'")[1] for text in texts if "never runs" in text}
        for reply_choices in ("x", "z", "xyz", ["x y", "y", "z"]):
            result = perdure.simulate(
                file, replies=lambda turn, rng=rng, choices=reply_choices: rng.choice(choices)
            )
            assert result.model_calls <= report.calls.worst, seed
            assert not unreachable_nodes & {*result.route}, seed
            if result.status == "failed":
                failed_count += 1
                assert any("can be entered at both" in text for text in texts), seed
            elif content["graph"]["end"][0] in result.route:
                reached_end_count += 1
                assert result.model_calls >= report.calls.best, seed
    assert reached_end_count > 100
    assert failed_count > 5
