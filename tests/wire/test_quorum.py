"""Each approver covers one entry of `approvers`."""

from datetime import UTC, datetime

import pytest

from perdure.graph.config.approval import ApprovalPolicy
from perdure.wire.approvals import HumanRequest, Question


def build_request(approvers, quorum):
    policy = ApprovalPolicy(
        choices=["yes"], approvers=approvers, quorum=quorum, escalate={"after": 1, "to": ["cfo"]}
    )
    return HumanRequest(
        id="H.1",
        node="H",
        step="H.1",
        question=Question(approval=policy),
        opened=datetime.now(UTC),
        digest="",
        escalated=True,
    )


@pytest.mark.parametrize(
    ("approvers", "quorum", "groups_by_answer", "expected"),
    [
        ("legal finance", 2, ["legal", "legal"], "finance"),
        ("legal finance", 2, ["legal finance"], "legal finance"),
        ("legal finance", 2, ["legal finance", "legal"], ""),
        ("legal finance", 2, ["legal", "cfo"], ""),
        ("legal finance", 3, ["legal", "legal", "legal"], "finance"),
        ("legal finance it", 2, ["it", "it"], "legal finance"),
        ("legal finance it", 3, ["legal finance", "legal", "finance"], "it"),
        ("legal", 2, ["legal", "legal"], ""),
        ("legal legal", 2, ["legal", "legal"], ""),
        ("person0 legal", 2, ["legal", "legal"], ""),
    ],
)
def test_missing_entries(approvers, quorum, groups_by_answer, expected):
    request = build_request(approvers.split(), quorum)
    for index, groups in enumerate(groups_by_answer):
        request = request.add_approval(f"person{index}", tuple(groups.split()))
    assert request.missing_entries == tuple(expected.split())
