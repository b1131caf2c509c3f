"""Sample tools that show the layout of a functions folder. Their numbers are fixed, not real."""

from typing import Literal

from perdure.functions import tool


@tool(read_only=True)
def get_city_num(city: str) -> dict[str, int]:
    """Sample tool: gives the same made-up number for every city.

    Args:
        city: The city's name.
    """
    return {"city_num": 3701}


@tool(read_only=True)
def get_weather(
    city_num: int, unit: Literal["celsius", "fahrenheit"] = "celsius"
) -> dict[str, object]:
    """Sample tool: gives the same made-up temperature for every city.

    Args:
        city_num: The number that get_city_num gave.
    """
    return {"city_num": city_num, "temperature": 15 if unit == "celsius" else 59.0, "unit": unit}
