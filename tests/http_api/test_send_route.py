"""`POST /api/runs/{run_id}/send`."""

from support.graphs import chain, node


def test_the_route_delivers_an_event_with_its_digits(api_server):
    state = api_server.run_graph(chain(node("Payment", "wait", event="paid")))
    assert (state["status"], state["waits"][0]["event"]) == ("waiting", "paid")
    path = f"runs/{state['run_id']}/send"
    assert api_server.api.post(path, json={"event": "payed"}).status_code == 400
    with api_server.create_client(api_server.add_person("sender")) as person_client:
        assert person_client.post(path, json={"event": "paid"}).status_code == 403
    body = '{"event": "paid", "data": {"amount": 19.90}}'
    response = api_server.api.post(path, content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == 200
    assert api_server.wait_until_not_running(state["run_id"])["output"] == '{"amount": 19.90}'
