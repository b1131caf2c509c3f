"""Computes node positions and edge routes with Graphviz.

Graphviz runs in a subprocess: on a dense graph it can take minutes and cannot be interrupted.
"""

import json
import logging
import subprocess
import sys
from functools import lru_cache
from typing import Any

lazy import pygraphviz

from perdure.errors import Invalid

logger = logging.getLogger(__name__)

_LAYOUT_TIMEOUT_SECONDS = 30


@lru_cache(maxsize=64)
def compute_layout(dot: str) -> dict[str, Any]:
    """Lay out the graph that the DOT source `dot` describes.

    Returns:
        Graphviz's `json0` output, parsed.

    Raises:
        Invalid: Graphviz failed or timed out.
    """
    command = [sys.executable, "-P", "-m", __name__]
    try:
        process = subprocess.run(
            command,
            input=dot.encode(),
            capture_output=True,
            timeout=_LAYOUT_TIMEOUT_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError as error:
        logger.info("Graphviz layout failed: %s; stderr=%r", error, getattr(error, "stderr", None))
        raise Invalid(
            "this graph is too tangled to lay out; try `perdure draw --format mermaid`"
        ) from None
    layout: dict[str, Any] = json.loads(process.stdout)
    return layout


if __name__ == "__main__":
    graph = pygraphviz.AGraph(string=sys.stdin.read())
    sys.stdout.buffer.write(graph.draw(format="json0", prog="dot"))
