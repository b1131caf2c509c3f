"""Commands that read or reuse a run whose worker has exited."""

from support.graphs import agent, chain, human, subgraph


def test_show_and_reuse_read_the_steps_of_a_waiting_subgraph_without_a_worker(
    isolated_project, model
):
    file = isolated_project.write_file(chain(subgraph("Sub", chain(agent("Draft"), human("Ask")))))
    assert (
        isolated_project.run_json_command("run", file, "--task", "t", "--id", "r")["status"]
        == "waiting"
    )
    isolated_project.kill_processes("worker.background")
    assert "Draft" in [
        step["node"] for step in isolated_project.run_json_command("show", "r")["steps"]
    ]
    isolated_project.kill_processes("worker.background")
    isolated_project.run_json_command("run", file, "--task", "t", "--reuse", "r")
    assert len(model.calls) == 1
