"""Per-run installation of Python packages."""

import zipfile
from copy import replace

import pytest

from support.wheels import write_greet_wheel

pytestmark = pytest.mark.integration


@pytest.fixture
def package_index(tool_harness):
    """Configure a local index with the wheel `greet` and the source distribution `built`."""
    tool_harness.write_file(
        "source/setup.py", f"open({str(tool_harness.project_directory / 'ran')!r}, 'w')"
    )
    (directory := tool_harness.project_directory / "index").mkdir()
    with zipfile.ZipFile(directory / "built-1.0.zip", "w") as archive:
        archive.write(tool_harness.project_directory / "source/setup.py", "built-1.0/setup.py")
    write_greet_wheel(directory)
    tool_harness.environment |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(directory)}


async def test_packages_are_installed_per_run(tool_harness, package_index):
    project_pyproject = tool_harness.write_file("pyproject.toml", "[project]\nname = 'mine'\n")
    for name in ("pip.py", "sitecustomize.py"):
        (tool_harness.workspace_directory / name).write_text(
            f"open({str(tool_harness.project_directory / 'ran')!r}, 'w')"
        )
    await tool_harness.call_json_tool("init_python_env")
    assert (await tool_harness.call_json_tool("install_python_packages", packages=["greet>=1"]))[
        "returncode"
    ] == 0
    failed_install = await tool_harness.call_json_tool(
        "install_python_packages", packages=["built"]
    )
    assert failed_install["returncode"] != 0 and "built" in failed_install["stderr"]
    assert not (tool_harness.project_directory / "ran").exists()
    (tool_harness.workspace_directory / "sitecustomize.py").unlink()

    assert (await tool_harness.call_json_tool("uv_run", module="greet"))["stdout"] == "hello\n"
    assert project_pyproject.read_text() == "[project]\nname = 'mine'\n"
    assert (tool_harness.workspace_directory / "pyproject.toml").exists()

    packages = tool_harness.home.get_run_directory("run") / "packages"
    packages.rename(packages.with_name("on-another-worker"))
    assert await tool_harness.run_python("import greet") == "hello\n"
    tool_harness.run_config = replace(tool_harness.run_config, run_id="other")
    assert "No module named 'greet'" in await tool_harness.run_python("import greet")


async def test_source_package_dependency_of_a_wheel_is_not_built(tool_harness, package_index):
    requirement = f"Requires-Dist: built @ {(tool_harness.project_directory / 'source').as_uri()}"
    with zipfile.ZipFile(
        tool_harness.project_directory / "index/outer-1-py3-none-any.whl", "w"
    ) as wheel:
        metadata = f"Metadata-Version: 2.1\nName: outer\nVersion: 1\n{requirement}\n"
        wheel.writestr("outer-1.dist-info/METADATA", metadata)
        wheel.writestr("outer-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    failed_install = await tool_harness.call_json_tool(
        "install_python_packages", packages=["outer"]
    )
    assert failed_install["returncode"] != 0 and "never built" in failed_install["stderr"]
    assert not (tool_harness.project_directory / "ran").exists()


async def test_scheduled_run_imports_its_installed_packages(sandboxed_harness, package_index):
    sandboxed_harness.run_config = replace(
        sandboxed_harness.run_config, run_id="daily-2027-01-04T08:00:00Z"
    )
    await sandboxed_harness.call_json_tool("install_python_packages", packages=["greet"])
    assert await sandboxed_harness.run_python("import greet") == "hello\n"


@pytest.mark.parametrize("package", ["--pre", "./here", "a @ file:///x.whl", "a b", ""])
async def test_only_package_names_are_installed(tool_harness, package_index, package):
    assert "not a package name" in await tool_harness.call_failing_tool(
        "install_python_packages", packages=[package]
    )
