"""Invalid entries in `.env`."""

import pytest

from perdure.errors import Invalid
from perdure.storage.dotenv import read_dotenv


@pytest.mark.parametrize("line", [b"A=b\0c", b"'A=B'=c"])
def test_invalid_dotenv_variable_is_rejected(tmp_path, line):
    (tmp_path / ".env").write_bytes(b"FIRST=1\n" + line)
    with pytest.raises(Invalid, match="no variable may hold"):
        read_dotenv(tmp_path)
