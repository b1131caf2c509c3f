"""`perdure prune`."""

from typing import Annotated

import typer

from perdure.cli import options, output
from perdure.cli.app import app, run_with_client
lazy from perdure.client.admin.prune import parse_age


@app.command("prune", epilog="Example: perdure prune --older-than 90d --dry-run")
def prune_old_runs(
    older_than: Annotated[
        str, typer.Option(metavar="AGE", help="Since the run ended: 12h, 30d; 0 for all.")
    ] = "30d",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    json: options.JsonOption = False,
) -> None:
    """Delete runs that have ended, their files, and the payloads that nothing else uses."""
    age = parse_age(older_than)
    result = run_with_client(lambda client: client.prune(age, dry_run=dry_run))
    counts = (
        f"runs: {len(result.runs):,}, histories: {result.histories:,}, "
        f"payloads: {result.payloads:,}"
    )
    lines = [*result.runs, f"{'Would delete' if dry_run else 'Deleted'} {counts}."]
    if result.deferred:
        lines.append(f"Left for a later prune, being under 15 minutes old: {result.deferred:,}.")
    output.print_result(dict(result), "\n".join(lines))
