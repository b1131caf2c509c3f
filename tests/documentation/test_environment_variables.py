import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_environment_variable_is_documented():
    sources = (
        file
        for directory in ("src", "activities", "worker")
        for file in (ROOT / directory).rglob("*.py")
    )
    settings = {name for file in sources for name in re.findall(r"PERDURE_\w+", file.read_text())}
    assert settings <= set(re.findall(r"PERDURE_\w+", (ROOT / "docs/operations.md").read_text()))
