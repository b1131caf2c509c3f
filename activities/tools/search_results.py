"""Tools that save and load research results, indexed by URL."""

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from perdure.activities.runtime.context import ActivityContext
from perdure.activities.tool_calls.function_context import get_workspace
from perdure.activities.tools.text_files import lock_workspace_for_edit
from perdure.functions import tool
from perdure.functions.workspace import Workspace

_RESULTS_PATH = "deep_research/search_results.json"


class _SavedSearchResult(BaseModel):
    model_config = ConfigDict(extra="allow")

    title: str = ""
    abs: str = ""
    detail: str = ""
    highlight_keys: list[str] = []

    def format_summary(self, url: str) -> str:
        keys = ", ".join(self.highlight_keys)
        return f"URL: {url}\nHighlights: {keys}\nTitle: {self.title}\nAbstract: {self.abs}"


_RESULTS_ADAPTER = TypeAdapter(dict[str, _SavedSearchResult])


def search_save_result(
    url: str, title: str, abs: str, detail: str, *, _activity_context: ActivityContext
) -> str:
    """Save what a web page says, replacing any earlier record of its URL.

    Args:
        abs: A short abstract.
        detail: Everything worth keeping.
    """
    with lock_workspace_for_edit(_activity_context) as workspace:
        results = _load_results(workspace)
        keys = results.get(url, _SavedSearchResult()).highlight_keys
        results[url] = _SavedSearchResult(title=title, abs=abs, detail=detail, highlight_keys=keys)
        _save_results(workspace, results)
    return f"Saved the record of {url}."


@tool(read_only=True)
def search_load_all(*, _activity_context: ActivityContext) -> str:
    """List the URL, highlights, title and abstract of every saved record."""
    results = _load_results(get_workspace(_activity_context))
    return (
        "\n\n".join(result.format_summary(url) for url, result in results.items())
        or "Nothing is saved."
    )


@tool(read_only=True)
def search_load_by_url(url: str, *, _activity_context: ActivityContext) -> str:
    """Read one saved record, with its detail."""
    result = _load_results(get_workspace(_activity_context)).get(url)
    return (
        f"{result.format_summary(url)}\nDetail: {result.detail}"
        if result
        else _format_missing_message(url)
    )


def search_high_light_key(url: str, keys: list[str], *, _activity_context: ActivityContext) -> str:
    """Add keywords to the highlights of a saved record."""
    with lock_workspace_for_edit(_activity_context) as workspace:
        results = _load_results(workspace)
        if not (result := results.get(url)):
            return _format_missing_message(url)
        result.highlight_keys = list(dict.fromkeys([*result.highlight_keys, *keys]))
        _save_results(workspace, results)
    return f"The highlights of {url} are: {', '.join(result.highlight_keys)}"


def _format_missing_message(url: str) -> str:
    return f"No record of {url} is saved."


def _load_results(workspace: Workspace) -> dict[str, _SavedSearchResult]:
    try:
        return _RESULTS_ADAPTER.validate_json(workspace.read(_RESULTS_PATH).decode("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except ValidationError, UnicodeDecodeError:
        raise ValueError(
            f"{_RESULTS_PATH} is damaged and was left as it is; repair or delete it"
        ) from None


def _save_results(workspace: Workspace, results: dict[str, _SavedSearchResult]) -> None:
    workspace.write(
        workspace.resolve_writable(_RESULTS_PATH), _RESULTS_ADAPTER.dump_json(results, indent=2)
    )
