"""Editable installs in the interpreter's environment are not exposed to sandboxed code."""

import sys
import venv

import pytest

pytestmark = pytest.mark.integration


async def test_an_editable_install_is_unreadable_and_causes_no_warning(
    sandboxed_harness, tmp_path_factory
):
    root = tmp_path_factory.mktemp("editable")
    venv.create(root / "venv", symlinks=True)
    (root / "source").mkdir()
    (root / "source/private.py").write_text("")
    version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    (root / "venv/lib" / version / "site-packages/editable.pth").write_text(f"{root}/source\n")
    code = "import importlib.util, sys; sys.exit(str(importlib.util.find_spec('private')))"
    output = await sandboxed_harness.run_python(code, interpreter=str(root / "venv/bin/python"))
    assert output.endswith("exit_code=1\nstderr:\nNone\n")
