import pytest

from support.s3 import s3_environment, s3_server  # noqa: F401
from support.workspaces import create_worker_pair


@pytest.fixture(params=["directory", "s3"])
def storage_environment(request):
    """The environment variables that select each storage backend."""
    return request.getfixturevalue("s3_environment") if request.param == "s3" else {}


@pytest.fixture
def workers(tmp_path):
    return create_worker_pair(tmp_path, {})
