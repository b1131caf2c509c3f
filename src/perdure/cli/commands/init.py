"""`perdure init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from perdure.cli import options, output
from perdure.cli.app import app
lazy from perdure.client.project.scaffold import scaffold_project


@app.command("init", epilog="Example: perdure init my-project")
def init_project(
    directory: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="Made if it is missing.")
    ] = Path(),
    json: options.JsonOption = False,
) -> None:
    """Write a starter project from the examples. Files that exist are left alone."""
    scaffold = scaffold_project(directory)
    lines = [f"Wrote {directory / name}" for name in scaffold.written_files]
    lines += [f"Kept your {directory / name}" for name in scaffold.existing_files]
    cd_prefix = "" if directory.samefile(".") else f"cd {shlex.quote(str(directory))} && "
    lines += ["", f"Try: {cd_prefix}perdure run primes.yaml --task 100000"]
    lines += ["The other graphs need a model: put OPENAI_API_KEY in .env."]
    if ".gitignore" in scaffold.existing_files and ".env" in scaffold.written_files:
        lines += ["See that your .gitignore lists .env, or the key may be committed."]
    result = {
        "folder": str(directory.resolve()),
        "written": scaffold.written_files,
        "kept": scaffold.existing_files,
    }
    output.print_result(result, "\n".join(lines))
