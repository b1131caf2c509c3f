"""Model calls. `call` defines the activity; each module in `providers` defines a `ModelClient`."""

from importlib import import_module
from pkgutil import resolve_name

from perdure.activities.models import call as call
from perdure.graph.providers import DEFAULT_PROVIDER


def preload_model_modules() -> None:
    """Import what the first call needs. It blocks for about a second, so run it in a thread."""
    resolve_name(DEFAULT_PROVIDER.client_path)
    import_module("genai_prices.data")
