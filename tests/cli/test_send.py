"""`perdure send`, with the embedded server."""

from support.graphs import chain, node


def test_send_delivers_an_event_and_follows_the_run(project):
    content = chain(
        node("Payment", "wait", event="paid", key="{{ text }}"),
        node("Receipt", "template", text="Paid {{ data.amount }}."),
    )
    started = project.run_command(
        "run", project.write_file(content), "--task", "a b", "--id", "s-1"
    )
    assert started.returncode == 3
    assert "perdure send s-1 paid --key 'a b'" in started.stderr
    send_arguments = ("send", "s-1", "paid", "--key", "a b", "--data")
    assert "not JSON" in project.run_json_command(*send_arguments, "{")["error"]
    result = project.run_json_command(*send_arguments, '{"amount": 19.90}')
    assert result["output"] == "Paid 19.90."
    assert "consumed the event 'paid'" in project.run_command("show", "s-1", "Payment").stdout
