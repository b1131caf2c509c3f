"""`perdure draw`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from perdure.cli import options, output
from perdure.cli.app import app, expand_option_groups
from perdure.errors import Invalid
lazy from perdure.client.project.graph_files import load_with_placeholders
lazy from perdure.client.project.project import Project
lazy from perdure.drawing.mermaid import render_mermaid
lazy from perdure.drawing.svg import render_svg

_FORMATS_BY_SUFFIX = frozendict({".svg": "svg", ".mmd": "mermaid", ".mermaid": "mermaid"})


@app.command("draw", epilog="Example: perdure draw graph.yaml --to graph.svg")
@expand_option_groups
def draw_graph(
    *,
    graph: options.GraphPathArgument,
    to: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write it here instead of printing it.")
    ] = None,
    format: Annotated[
        Literal["svg", "mermaid"] | None, typer.Option(help="[default: by FILE's ending, or svg]")
    ] = None,
    graph_options: options.GraphOptions,
    json: options.JsonOption = False,
) -> None:
    """Draw a graph as SVG or Mermaid."""
    output_format = format or (_FORMATS_BY_SUFFIX.get(to.suffix.lower()) if to else "svg")
    if not output_format:
        raise Invalid(f"cannot tell the format of {to}; end it in .svg or .mmd, or pass --format")
    variables = graph_options.parse_variables()
    loaded, _ = load_with_placeholders(
        Project(Path.cwd()), graph, variables=variables, functions=graph_options.functions
    )
    drawing = render_svg(loaded.plan) if output_format == "svg" else render_mermaid(loaded.plan)
    if to:
        to.write_text(drawing, encoding="utf-8")
    output.print_result(
        {"format": output_format, "drawing": drawing}, f"Wrote {to}." if to else drawing
    )
