"""Displays progress: a live table of nodes in a terminal, otherwise a line for each step."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field

lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.table import Table
lazy from rich.text import Text

from perdure.cli import formatting, output
from perdure.client.models import RunEvent
from perdure.client.runs.handle import Run
from perdure.wire.usage import Usage

_MAX_ROWS = 20


@dataclass
class _NodeProgress:
    running_steps: set[str] = field(default_factory=set)
    """Replaced, never mutated, because the render thread iterates over it."""
    finished_count: int = 0
    usage: Usage = field(default_factory=Usage)
    status_text: str = ""


@dataclass
class _UnitCount:
    finished: int = 0
    total: int = 0


class ProgressDisplay:
    """Polls a run's journal and shows the progress of its top-level nodes on standard error."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._rows: dict[str, _NodeProgress] = {}
        self._nodes_by_step: dict[str, str] = {}
        self._unit_counts: dict[str, _UnitCount] = {}
        self._streams: dict[str, tuple[int, str]] = {}
        self._cursor = 0
        self._is_terminal = sys.stderr.isatty()

    @asynccontextmanager
    async def show_progress(self) -> AsyncIterator[None]:
        """Update the display while the context is open. Reentering continues at the same cursor."""
        with self._create_live_display() if self._is_terminal else nullcontext():
            poll_task = asyncio.create_task(self._poll_updates())
            try:
                yield
            finally:
                poll_task.cancel()
            await self._read_new_events()
            self._streams = {}

    def _create_live_display(self) -> Live:
        return Live(
            get_renderable=self._render_table, console=Console(stderr=True), redirect_stdout=False
        )

    async def _poll_updates(self) -> None:
        while True:
            await asyncio.sleep(0.25 if self._is_terminal else 1)
            await self._read_new_events()
            if self._is_terminal:
                self._streams = await self._run.get_streaming_output()

    async def _read_new_events(self) -> None:
        async for event in self._run.events(self._cursor, follow=False):
            self._cursor = event.cursor
            self._apply_event(event)

    def _apply_event(self, event: RunEvent) -> None:
        top_level_step = event.step.partition("/")[0]
        if not top_level_step:
            return
        row = self._rows.setdefault(
            self._nodes_by_step.setdefault(top_level_step, event.node), _NodeProgress()
        )
        if event.kind == "units":
            self._unit_counts.setdefault(event.step, _UnitCount()).total = event.detail["count"]
        elif event.kind == "error":
            row.status_text = "failed"
        elif event.kind == "asked":
            row.status_text = "waiting for an answer"
        elif event.kind == "finished" and event.step != top_level_step:
            if unit_count := self._unit_counts.get(event.step.rpartition("/")[0]):
                unit_count.finished += 1
                row.status_text = (
                    f"{unit_count.finished:,} of {unit_count.total:,} units"
                    if unit_count.finished <= unit_count.total
                    else ""
                )
        elif event.kind == "started" and event.step == top_level_step:
            row.running_steps = row.running_steps | {top_level_step}
        elif event.kind == "finished":
            row.running_steps = row.running_steps - {top_level_step}
            row.finished_count += 1
            error_code = event.detail.get("error_code")
            row.status_text = f"failed: {error_code}" if error_code else ""
            row.usage += event.usage or Usage()
            if not self._is_terminal:
                usage_text = formatting.format_usage(event.usage or Usage())
                output.print_progress(
                    f"{event.step} {row.status_text or 'done'} {usage_text}".strip()
                )

    def _render_table(self) -> Table:
        table = Table.grid(padding=(0, 2))
        table.add_column(no_wrap=True)
        table.add_column(no_wrap=True, max_width=40)
        table.add_column(no_wrap=True)
        table.add_column(no_wrap=True, style="dim", overflow="ellipsis")
        tails = {step.partition("/")[0]: tail for step, (_, tail) in self._streams.items()}
        rows = list(self._rows.items())
        if len(rows) > _MAX_ROWS:
            rows = sorted(rows, key=lambda item: bool(item[1].running_steps))[-_MAX_ROWS:]
        for node, row in rows:
            tail = next((tails[step][-70:] for step in row.running_steps if step in tails), "")
            status_icon = Text("●", "yellow") if row.running_steps else Text("✓", "green")
            status_text = tail or row.status_text or formatting.format_usage(row.usage)
            cells = (node, f"×{row.finished_count}" if row.finished_count > 1 else "", status_text)
            table.add_row(
                status_icon,
                *(Text(" ".join(output.escape_control_characters(cell).split())) for cell in cells),
            )
        return table
