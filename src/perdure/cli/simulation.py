"""`perdure run --simulate`."""

from datetime import timedelta
from pathlib import Path

from perdure import SimulatedStep, Simulation, simulate
from perdure.cli import output
from perdure.cli.options import GraphOptions, ModelOptions, TaskOptions, read_text_argument

_MAX_PRINTED_STEPS = 200
_MAX_PREVIEW_CHARACTERS = 70


def run_simulation_command(
    graph: Path,
    task_options: TaskOptions,
    graph_options: GraphOptions,
    model_options: ModelOptions,
    replies: Path | None,
) -> int:
    """Simulate `graph`, print its steps and result, and return the exit code."""
    simulation = simulate(
        graph,
        read_text_argument(task_options.task or ""),
        replies=replies,
        attach=task_options.attach or (),
        variables=graph_options.parse_variables(),
        functions=graph_options.functions,
        provider=model_options.provider,
        model=model_options.model,
    )
    for warning in simulation.warnings:
        output.print_progress(str(warning))
    if not output.is_json_mode():
        output.print_progress(_format_simulation(simulation))
    fields = {**vars(simulation), "warnings": list(map(str, simulation.warnings))}
    output.print_result({"run_id": None, "requests": [], **fields}, simulation.output)
    return output.EXIT_CODES[simulation.status]


def _format_simulation(simulation: Simulation) -> str:
    rows = [
        (step.id, _format_output_preview(step), ", ".join(step.triggered))
        for step in simulation.trace[:_MAX_PRINTED_STEPS]
    ]
    omitted_count, skipped_seconds = (
        len(simulation.trace) - _MAX_PRINTED_STEPS,
        round(simulation.skipped_seconds),
    )
    calls = output.format_count(simulation.model_calls, "model call")
    lines = [
        "Simulation: no model is called, nobody is asked, and no generated code runs.",
        _format_function_names("Your functions that do run", simulation.executed_functions),
        _format_function_names("Not run, as they declare effects", simulation.skipped_functions),
        output.format_table(("STEP", "OUTPUT", "TRIGGERS"), rows),
        f"and {omitted_count:,} more steps; --json lists them" if omitted_count > 0 else "",
        f"Simulated run: {simulation.status} ({calls} in a real run"
        + (f"; skipped {timedelta(seconds=skipped_seconds)})" if skipped_seconds else ")"),
        *(f"  {line}" for line in (simulation.error or "").splitlines()),
        *(f"  skipped {line}" for line in simulation.skipped),
        *(f"  '{node}' has scripted replies left" for node in simulation.unused_replies),
    ]
    return "\n".join(filter(None, lines))


def _format_function_names(label: str, names: tuple[str, ...]) -> str:
    return f"{label}: {', '.join(names)}" if names else ""


def _format_output_preview(step: SimulatedStep) -> str:
    text = " ".join(" | ".join(step.outputs).split()) if step.outputs else "(nothing)"
    return (
        text if len(text) <= _MAX_PREVIEW_CHARACTERS else text[: _MAX_PREVIEW_CHARACTERS - 1] + "…"
    )
