"""Checks the types in JSON that was read from a file, so that what uses it need not.

A shape is a type; a set of the texts allowed; a list that holds the shape of every item; a dict of
the shapes of whichever fields are present, with "*" for any name; or a tuple of alternatives.
"""

NUMBER = float  # a count or a time: whole or not, but neither negative nor absurd
NULL = type(None)
_LARGEST = 2**64


def misfit(value: object, shape: object, path: str = "") -> str | None:
    """The path of the first part of `value` that has the wrong shape, if any has."""
    if isinstance(shape, tuple):
        paths = [misfit(value, choice, path) for choice in shape]
        return None if None in paths else paths[0]
    if isinstance(shape, dict) and isinstance(value, dict):
        parts = [
            (item, shape.get(key, shape.get("*", object)), f"{path}.{key}".removeprefix("."))
            for key, item in value.items()
        ]
    elif isinstance(shape, list) and isinstance(value, list):
        parts = [(item, shape[0], f"{path}[{index}]") for index, item in enumerate(value)]
    else:
        return None if _fits(value, shape) else path
    return next((found for part in parts if (found := misfit(*part)) is not None), None)


def _fits(value: object, shape: object) -> bool:
    if isinstance(shape, set):
        return isinstance(value, str) and value in shape
    if shape is NUMBER and isinstance(value, int | float):
        return not isinstance(value, bool) and 0 <= value <= _LARGEST
    return isinstance(shape, type) and isinstance(value, shape)
