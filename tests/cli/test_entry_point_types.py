"""Types that another package registers through the `perdure.types` entry point."""

import textwrap

from support.graphs import agent, edge, graph, node


def test_a_package_registers_types_through_an_entry_point(project):
    module_source = """
        from perdure.extending import Condition, Processor, Rewrite, Splitter, WorkNode, register

        @register("repeat")
        class Repeat(WorkNode):
            times: int
            async def run(self, inputs, context):
                return [inputs[-1] * self.times]

        @register("longer_than")
        class LongerThan(Condition):
            length: int
            def holds(self, text, context):
                return len(text) > self.length

        @register("reversed")
        class Reversed(Processor):
            def apply(self, text, context):
                return Rewrite(text[::-1])

        @register("letters")
        class Letters(Splitter):
            def parts(self, text):
                return list(text)
        """
    project.write_file(textwrap.dedent(module_source), "site/extra.py")
    project.write_file("Name: extra\nVersion: 1\n", "site/extra-1.dist-info/METADATA")
    project.write_file(
        "[perdure.types]\nextra = extra\n", "site/extra-1.dist-info/entry_points.txt"
    )
    custom_edge = edge(
        "In",
        "R",
        condition={"type": "longer_than", "config": {"length": 1}},
        process={"type": "reversed"},
        dynamic={"type": "map", "split": {"type": "letters"}},
    )
    project.write_file(
        graph(
            [node("In", "passthrough"), node("R", "repeat", times=2), agent("Z")],
            [custom_edge, ("R", "Z")],
        )
    )
    env = {"PYTHONPATH": str(project.directory / "site")}
    assert (
        project.run_json_command("run", "graph.yaml", "--task", "ab", env=env)["output"]
        == "Z(bb|aa)"
    )
    assert project.run_json_command("schema", env=env)["$defs"].keys() >= {
        "Repeat",
        "LongerThan",
        "Reversed",
        "Letters",
    }
