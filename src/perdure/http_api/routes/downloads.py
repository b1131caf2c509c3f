"""File downloads. A model may have written the file, so a browser must never render it."""

from typing import Any
from urllib.parse import quote

from fastapi import Response

_BINARY_MEDIA_TYPE = "application/octet-stream"
DOWNLOAD_ROUTE_OPTIONS: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {_BINARY_MEDIA_TYPE: {}}}},
}


def build_download_response(path: str, data: bytes) -> Response:
    file_name = quote(path.rpartition("/")[2], safe="", errors="replace")
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{file_name}"}
    return Response(data, headers=headers, media_type=_BINARY_MEDIA_TYPE)
