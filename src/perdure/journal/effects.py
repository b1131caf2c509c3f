"""Derives a run's effects, and the approvals that preceded each, from its journal."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import replace
from datetime import datetime

from perdure.core.messages import LongText
from perdure.core.record import Record
from perdure.core.step_ids import list_step_ancestry
from perdure.wire.effects import EffectApproval, LedgerEffect, OutcomeStatus, compute_text_digest
from perdure.wire.events import (
    AnswerAccepted,
    EffectRecorded,
    JournalEvent,
    RequestOpened,
    RequestResolved,
    StepFinished,
    StepStarted,
)


class PrecedingApproval(EffectApproval):
    """A human request that was resolved before an effect, in its step or upstream of it."""

    run_id: str | None = None
    """Set if the answers are not in this run's journal, but in that of `run_id`: the source of a
    fork, the run that sent a reused effect, or this run before a reset."""
    time: datetime | None = None
    shown_digest: str | None = None
    """The SHA-256 of the text that the request showed, if it showed exactly one."""


class EffectRecord(Record):
    """One request that a run sent, or whose recorded result it reused."""

    step: str
    summary: str
    key: str
    """The idempotency key."""
    request: str | LongText
    request_digest: str
    approvals: tuple[PrecedingApproval, ...]
    sent_at: datetime
    sent_by: str
    """The id of the run that sent it."""
    is_reused: bool
    """Another run or step sent it."""
    status: OutcomeStatus
    result: str | LongText | None
    error: str | None
    is_in_journal: bool
    """False if only the ledger has the effect or its outcome, so no replay can confirm it."""


class EffectIndex:
    """The effects and resolved requests in the journal of the run `run_id`."""

    def __init__(
        self, run_id: str, events: Sequence[JournalEvent], forked_from: str | None = None
    ) -> None:
        self.approvals: dict[str, PrecedingApproval] = {}
        """By request id."""
        self._run_id = run_id
        self._request_ids_by_step: dict[str, set[str]] = defaultdict(set)
        """Includes the requests of the step's descendants."""
        self._upstream_ids_by_step: dict[str, frozenset[str]] = {}
        self._effects: dict[tuple[str, str, int], LedgerEffect] = {}
        self._index_approvals(events, forked_from)
        self._index_steps(events)

    def list_effects(self, ledger_effects: Iterable[LedgerEffect]) -> list[EffectRecord]:
        """Return the effects in the order in which they were sent.

        Args:
            ledger_effects: What the run sent. They add effects and outcomes that the journal lacks.
        """
        effects = dict(self._effects)
        for effect in ledger_effects:
            identity = effect.claim.step, effect.claim.log, effect.claim.position
            known = effects.get(identity)
            if not known or (known.claim == effect.claim and known.status == "unknown"):
                effects[identity] = effect
        records = (
            self._build_record(identity[0], effect, self._effects.get(identity) == effect)
            for identity, effect in effects.items()
        )
        return sorted(records, key=lambda record: (record.sent_at, record.step))

    def _index_approvals(self, events: Sequence[JournalEvent], forked_from: str | None) -> None:
        shown_digests: dict[str, str | None] = {}
        signed_choices: dict[str, dict[str, str | None]] = defaultdict(dict)
        inherited_steps = set()
        for event in events:
            match event:
                case RequestOpened():
                    request = event.typed_detail.human_request
                    inputs = request.question.inputs
                    is_single = len(inputs.recent) == 1 and not inputs.previous_page
                    shown_digests[request.id] = (
                        compute_text_digest(inputs.recent[0].text) if is_single else None
                    )
                case AnswerAccepted():
                    accepted = event.typed_detail
                    choices_by_person = signed_choices[accepted.request_id]
                    if accepted.verification.edit:  # It voids the earlier approvals.
                        choices_by_person.clear()
                    if accepted.answer.signature:
                        choices_by_person[str(accepted.answer.person)] = accepted.answer.choice
                case RequestResolved():
                    detail = event.typed_detail
                    choices = signed_choices[detail.request_id].items()
                    approval = PrecedingApproval(
                        request=detail.request_id,
                        choice=detail.choice,
                        people=tuple(name for name, choice in choices if choice == detail.choice),
                        timed_out=detail.timed_out,
                        time=event.at,
                        shown_digest=shown_digests.get(detail.request_id),
                    )
                    self._add_approval(event.step, approval)
                case StepStarted() if event.typed_detail.is_inherited:
                    inherited_steps.add(event.step)
                case StepFinished() if event.step in inherited_steps:
                    self._add_inherited_approval(event, forked_from)

    def _add_inherited_approval(self, event: StepFinished, forked_from: str | None) -> None:
        """A fork has only the output of a human step that it inherits."""
        for output in event.outputs:
            if output.source == event.node and "people" in output.metadata:
                names = ("choice", "people", "timed_out")
                fields = {name: value for name, value in output.metadata.items() if name in names}
                approval = {"request": event.step, "run_id": forked_from, **fields}
                self._add_approval(event.step, PrecedingApproval.model_validate(approval))

    def _add_approval(self, step: str, approval: PrecedingApproval) -> None:
        self.approvals[approval.request] = approval
        for ancestor in list_step_ancestry(step):
            self._request_ids_by_step[ancestor].add(approval.request)

    def _index_steps(self, events: Sequence[JournalEvent]) -> None:
        """Propagate request ids along the edges that fired."""
        ids_by_target: dict[tuple[str, str], frozenset[str]] = defaultdict(frozenset)
        for event in events:
            parent = event.step.rpartition("/")[0]
            match event:
                case StepStarted():
                    self._upstream_ids_by_step[event.step] = ids_by_target[parent, event.node]
                case StepFinished():
                    request_ids = self._upstream_ids_by_step.get(event.step, frozenset())
                    request_ids |= self._request_ids_by_step.get(event.step, set())
                    for decision in event.typed_detail.edges or ():
                        if decision.fired_count:
                            ids_by_target[parent, decision.target] |= request_ids
                case EffectRecorded():
                    detail = event.typed_detail
                    claim = detail.effect.claim
                    is_own = (claim.run_id, claim.step) == (self._run_id, event.step)
                    if is_own or detail.action in ("sent", "reused"):
                        self._effects[event.step, claim.log, claim.position] = detail.effect

    def _build_record(self, step: str, effect: LedgerEffect, is_in_journal: bool) -> EffectRecord:
        claim, outcome = effect.claim, effect.outcome
        is_reused = (claim.run_id, claim.step) != (self._run_id, step)
        upstream_ids = {
            request_id
            for ancestor in list_step_ancestry(step)
            for request_id in self._upstream_ids_by_step.get(ancestor, ())
        }
        approvals = [
            approval
            for approval in map(self.approvals.__getitem__, sorted(upstream_ids))
            # A later answer did not precede a request that another run had already sent.
            if not (is_reused and approval.time and approval.time > claim.sent_at)
        ]
        approvals.sort(key=lambda approval: approval.time.timestamp() if approval.time else 0)
        for claimed in claim.approvals:
            recorded = None if is_reused else self.approvals.get(claimed.request)
            if not (recorded and is_same_decision(recorded, claimed)):
                recorded = replace(PrecedingApproval(**dict(claimed)), run_id=claim.run_id)
            approvals.append(recorded)
        return EffectRecord(
            step=step,
            summary=claim.request.summary,
            key=claim.key,
            request=claim.request.payload,
            request_digest=claim.request.digest,
            approvals=tuple(approvals),
            sent_at=claim.sent_at,
            sent_by=claim.run_id,
            is_reused=is_reused,
            status=effect.status,
            result=outcome.output.text if outcome and outcome.output else None,
            error=(outcome and outcome.cause) or None,
            is_in_journal=is_in_journal,
        )


def is_same_decision(first: EffectApproval, second: EffectApproval) -> bool:
    return (first.choice, first.timed_out, {*first.people}) == (
        second.choice,
        second.timed_out,
        {*second.people},
    )
