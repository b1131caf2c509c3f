"""Code execution and sandbox grants through `perdure run`."""

from support.graphs import dynamic_edge, edge, graph, node


def test_fan_out_units_run_their_own_scripts_and_a_processor_runs_a_program(project):
    process = {"type": "function", "config": {"name": "code_save_and_run"}}
    nodes = [node("In", "passthrough"), node("Py", "python"), node("Out", "passthrough")]
    edges = [
        edge("In", "Py", dynamic=dynamic_edge(pattern=r".+")),
        edge("Py", "Out", process=process),
    ]
    task = "print('plain')\nprint('main.py', '`' * 3, 'print(6 * 7)', '`' * 3, sep=chr(10))"
    result = project.run_command("run", project.write_file(graph(nodes, edges)), "--task", task)
    assert result.stdout.strip().endswith("```\n\n42\nThe program ran successfully.")


def test_missing_grant_is_reported_before_the_run_starts(project):
    data_path = project.directory / project.write_file("from the project", "data/a.txt")
    graph_file = project.write_file(graph([node("Py", "python", sandbox={"read": "data"})]))
    arguments = ("run", graph_file, "--task", f"print(open({str(data_path)!r}).read())")
    rejected_result = project.run_command(*arguments)
    assert rejected_result.returncode == 2 and "--allow read=data" in rejected_result.stderr
    assert (
        project.run_command(*arguments, "--allow", "read=data").stdout.strip() == "from the project"
    )
