"""Parses the documentation pages and runs their shell commands."""

import os
import subprocess
import sys
from pathlib import Path

from markdown_it import MarkdownIt

from support.project import TIMEOUT_SECONDS

ROOT = Path(__file__).parents[2]
PAGE_PATHS = [
    path.relative_to(ROOT).as_posix() for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))
]
PAGE_PATHS.sort()


def parse_tokens(page):
    return MarkdownIt("js-default").parse((ROOT / page).read_text(encoding="utf-8"))


def list_inline_tokens(page):
    return [child for token in parse_tokens(page) for child in token.children or ()]


def list_code_blocks(page, *languages):
    return [token.content for token in parse_tokens(page) if token.info in languages]


def run_shell(script, directory):
    """Run `script` in bash, with this environment's `perdure` on PATH."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-c", script],
        cwd=directory,
        env={**os.environ, "PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=TIMEOUT_SECONDS,
    )
    assert "Traceback" not in result.stderr, result.stderr
    return result
