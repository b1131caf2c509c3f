"""`perdure effects`."""

from typing import Annotated

import typer

from perdure.cli import options, output
from perdure.cli.app import app, run_with_client
lazy from perdure.journal.effects import EffectRecord, PrecedingApproval


@app.command("effects", epilog="Example: perdure effects RUN --full")
def list_effects(
    run_id: options.RunIdArgument,
    full: Annotated[bool, typer.Option("--full", help="With each request and result.")] = False,
    json: options.JsonOption = False,
) -> None:
    """List what a run sent to other systems, and who approved it."""
    effects = run_with_client(lambda client: client.run(run_id).effects())
    text = "\n\n".join("\n".join(format_effect(effect, with_texts=full)) for effect in effects)
    output.print_result({"run_id": run_id, "effects": effects}, text or "No effects.")


def format_effect(effect: EffectRecord, *, with_texts: bool = False) -> list[str]:
    """Return the lines that describe `effect` and its approvals."""
    origin = f" by {effect.sent_by}, and reused" if effect.is_reused else ""
    origin += "" if effect.is_in_journal else " (from the ledger only)"
    lines = [
        f"{effect.step}: {_join_lines(effect.summary)} ({effect.status})",
        f"  sent {effect.sent_at:%Y-%m-%d %H:%M:%S} UTC{origin}",
        f"  key {_join_lines(effect.key)}, request {effect.request_digest[:12]}",
        *(f"  after {_format_approval(approval, effect)}" for approval in effect.approvals),
    ]
    texts = {"error": effect.error}
    if with_texts:
        texts = {"request": str(effect.request), "result": str(effect.result or ""), **texts}
    for heading, text in texts.items():
        if text:
            lines += [f"  {heading}:", *(f"  │ {line}" for line in text.splitlines())]
    return lines


def _format_approval(approval: PrecedingApproval, effect: EffectRecord) -> str:
    people = ", ".join(approval.people) or "someone (unverified)"
    author = "the deadline" if approval.timed_out else people
    subject = ", for this exact request" if approval.shown_digest == effect.request_digest else ""
    origin = f" (recorded in {approval.run_id}, not here)" if approval.run_id else ""
    return f"{approval.request}: {approval.choice or 'a text'} by {author}{subject}{origin}"


def _join_lines(text: str) -> str:
    return " ".join(text.split())
