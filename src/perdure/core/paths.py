"""Path resolution and MIME types."""

import mimetypes
import os
from pathlib import Path

_OFFICE_MIME_PREFIX = "application/vnd.openxmlformats-officedocument"
_MIME_TYPES_BY_SUFFIX = frozendict(
    {
        ".docx": f"{_OFFICE_MIME_PREFIX}.wordprocessingml.document",
        ".odt": "application/vnd.oasis.opendocument.text",
        ".pptx": f"{_OFFICE_MIME_PREFIX}.presentationml.presentation",
        ".webp": "image/webp",
        ".xlsx": f"{_OFFICE_MIME_PREFIX}.spreadsheetml.sheet",
    }
)
"""Types that models accept. Python reads them from /etc/mime.types, which slim images lack."""


def resolve_project_path(path: str | Path, project: Path) -> Path:
    """Expand `~` in `path`, and resolve a relative path against `project`."""
    return project / os.path.expanduser(path)  # noqa: PTH111 (pathlib fails on ~draft.txt)


def guess_mime_type(name: str) -> str | None:
    """Return the MIME type for a file name, or None if it is unknown or compressed."""
    mime_type, compression = mimetypes.guess_type(name)
    return None if compression else _MIME_TYPES_BY_SUFFIX.get(Path(name).suffix.lower(), mime_type)
