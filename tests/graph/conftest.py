import pytest
import yaml

from perdure.graph.loading.loader import InvalidGraphError, load_graph


@pytest.fixture
def load_content(tmp_path):
    """Return a function that writes `content` (str, bytes or dict) to a file and loads it."""

    def load_content(content, name="graph.yaml", **options):
        text = yaml.safe_dump(content, sort_keys=False) if isinstance(content, dict) else content
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_graph(tmp_path / name, project=tmp_path, **options)

    return load_content


@pytest.fixture
def get_load_errors(load_content):
    def get_load_errors(content, **options):
        with pytest.raises(InvalidGraphError) as exc_info:
            load_content(content, **options)
        return str(exc_info.value).splitlines()

    return get_load_errors
