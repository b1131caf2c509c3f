"""Fixtures of the preflight tests."""

import pytest

import perdure


@pytest.fixture
def run_preflight(isolated_project):
    return lambda content: perdure.preflight(isolated_project.write_file(content))
