"""Metadata that a tool declares in addition to its signature and docstring."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class ParamMeta:
    """Describes a tool parameter to the model. Use it as `Annotated[T, ParamMeta(...)]`.

    Args:
        description: Overrides the parameter's description in the docstring.
        enum: The values that the parameter's JSON Schema lists.
    """

    description: str | None = None
    enum: Sequence[Any] | None = None


def tool[F: Callable[..., Any]](
    *, read_only: bool = False, at_most_once: bool = False
) -> Callable[[F], F]:
    """Declare the effects of a tool, condition or processor.

    Args:
        read_only: The tool changes nothing, so its calls in one reply run concurrently. A
            simulation does not call a decorated condition or processor unless this is true.
        at_most_once: If a crash leaves the outcome of a call unknown, the run asks a person
            instead of repeating the call.

    Returns:
        A decorator that records the effects on the function and returns that function.
    """

    def declare_effects(function: F) -> F:
        vars(function)["perdure_effects"] = {"read_only": read_only, "at_most_once": at_most_once}
        return function

    return declare_effects


def get_declared_effects(function: Callable[..., Any]) -> dict[str, bool]:
    """Return the arguments of the `tool` decorator, or an empty dict if `function` has none."""
    return getattr(function, "perdure_effects", {})
