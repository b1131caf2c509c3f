"""Answering a form over HTTP."""

from support.form_graphs import INVOICE_SCHEMA, build_review_graph


def test_data_is_merged_or_replaces_the_value(api_server):
    clerk, manager = (
        api_server.create_client(api_server.add_person(name, "billing"))
        for name in ("form-clerk", "form-manager")
    )
    state = api_server.run_graph(build_review_graph(approvers=["billing"], quorum=2))
    path, params = f"runs/{state['run_id']}/request", {"id": state["requests"][0]["id"]}

    def post_approval(client, **fields):
        digest = client.get(path, params=params).json()["request"]["digest"]
        fields |= {"digest": digest, "choice": "approve"}
        return client.post(f"{path}/answer", params=params, data=fields)

    assert "'amount' is a required property" in post_approval(clerk, data='{"vendor": "A"}').text
    assert post_approval(clerk, data='{"vendor": "A", "amount": 1, "note": "x"}').status_code == 204
    final_value = '{"vendor": "A", "amount": 1}'
    assert post_approval(manager, data=final_value, replace_data="true").status_code == 204

    review = clerk.get(path, params=params).json()
    assert [answer["person"] for answer in review["answers"]] == ["form-manager"]
    assert review["request"]["form"] == INVOICE_SCHEMA
    assert review["request"]["edits"][-1]["changes"] == 'note: "x" → (absent)'
    assert post_approval(clerk).status_code == 204
    assert api_server.wait_until_not_running(state["run_id"])["output"] == final_value
