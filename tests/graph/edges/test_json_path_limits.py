"""The length limit of `json_path`."""

import pytest
from pydantic import ValidationError

from perdure.graph.edges.splitters import JsonPathSplitter


@pytest.mark.parametrize("path", ["9" * 5000, "*." * 600, "[" * 30_000], ids=range(3))
def test_json_path_over_the_length_limit_is_rejected(path):
    with pytest.raises(ValidationError, match="at most 500"):
        JsonPathSplitter(json_path=path)
