"""The public names for users' tools, conditions and processors."""

from perdure.functions.decorators import ParamMeta, tool

__all__ = ["ParamMeta", "tool"]
