"""The part of the function catalog that validators read.

These are protocols because, in `graph`, only `loading` may import `perdure.functions`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol


class FunctionInfo(Protocol):
    @property
    def module(self) -> str:
        """The name of the function's file in `<module>:All`."""


class FunctionLookup(Protocol):
    """The functions that a graph can name, by name."""

    @property
    def tools(self) -> Mapping[str, FunctionInfo]: ...

    @property
    def conditions(self) -> Mapping[str, FunctionInfo]: ...

    @property
    def processors(self) -> Mapping[str, FunctionInfo]: ...

    @property
    def ignored_builtin_copies(self) -> Mapping[str, Path]:
        """For each built-in function that the project redefines, the ignored file."""
