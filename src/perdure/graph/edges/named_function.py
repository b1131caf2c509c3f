"""The base class of edge rules that name a built-in function or a user's function."""

from collections.abc import Callable, Mapping
from copy import replace
from typing import Any, ClassVar, Literal

from pydantic import ValidationInfo, model_validator
from pydantic.json_schema import SkipJsonSchema

from perdure.errors import Invalid
from perdure.graph.config.base import NonBlankStr, format_unknown_name_error, get_load_context
from perdure.graph.config.tooling import get_load_catalog
from perdure.graph.registry import Context, EdgeRule, Placement


class NamedFunction(EdgeRule):
    family: ClassVar[Literal["conditions", "processors"]]
    pure_functions: ClassVar[Mapping[str, Callable[..., Any]]]

    name: NonBlankStr
    in_catalog: SkipJsonSchema[bool] = False
    """Set at load time, so that a function added later cannot change a run."""

    @model_validator(mode="after")
    def _check_function_exists(self, info: ValidationInfo) -> NamedFunction:
        load_context = get_load_context(info)
        if load_context is None:
            return self
        catalog_functions = getattr(get_load_catalog(load_context), self.family)
        if self.name in catalog_functions:
            return replace(self, in_catalog=True)
        if self.name == "false":
            raise ValueError("'false' in quotes names a function; write false without quotes")
        if self.name not in self.pure_functions:
            problem = format_unknown_name_error(
                "function", self.name, [*self.pure_functions, *catalog_functions]
            )
            raise ValueError(f"{problem} (your own go in functions/ or --functions)")
        return replace(self, in_catalog=False)

    def placement(self) -> Placement:
        return "activity" if self.in_catalog else "workflow"

    def resolve_function(self, context: Context) -> Callable[..., Any]:
        """Return the function `name`. Raises `Invalid` if the catalog no longer has it."""
        if not self.in_catalog:
            return self.pure_functions[self.name]
        catalog_functions = getattr(context["_catalog"], self.family)
        if self.name not in catalog_functions:
            raise Invalid(f"the function '{self.name}' is no longer in the functions directory")
        function: Callable[..., Any] = catalog_functions[self.name].function
        return function
