"""Finds the user functions of edges, and substitutes those that must not be called."""

from collections.abc import Iterable
from copy import replace

from perdure.functions.catalog import CatalogFunction, FunctionCatalog
from perdure.graph.edges.named_function import NamedFunction
from perdure.graph.format import Edge


def list_user_functions(edges: Iterable[Edge], catalog: FunctionCatalog) -> list[CatalogFunction]:
    """Return the user functions in `catalog` that evaluating `edges` may call, each once."""
    functions: dict[tuple[str, str], CatalogFunction] = {}
    for edge in edges:
        for rule in (edge.condition, edge.process if edge.carry_data else None):
            if rule and isinstance(config := rule.config, NamedFunction) and config.in_catalog:
                function = getattr(catalog, config.family).get(config.name)
                if function and not function.is_builtin:
                    functions[config.family, config.name] = function
    return list(functions.values())


def substitute_functions(
    catalog: FunctionCatalog, functions: list[CatalogFunction], *, passes: bool
) -> FunctionCatalog:
    """Return a copy of `catalog` in which `functions` are replaced with stubs without effects.

    Args:
        catalog: The catalog that contains `functions`.
        functions: The conditions and processors that must not be called.
        passes: If true, a stub passes each message unchanged. If false, it drops each message.
    """
    conditions, processors = dict(catalog.conditions), dict(catalog.processors)
    for function in functions:
        stub = CatalogFunction(function.name, function.module, lambda text: passes)
        if conditions.get(function.name) is function:
            conditions[function.name] = stub
        else:
            processors[function.name] = replace(
                stub, source=lambda text, context: {"drop": not passes}
            )
    return replace(catalog, conditions=conditions, processors=processors)
