"""The built-in tools, which `perdure.functions.builtin` lists.

Models receive each tool's name, parameter names, docstring and result text, so changing one of
them changes behavior. A parameter that starts with an underscore is hidden from the model and
supplied by `tool_calls.function_tools`.
"""
