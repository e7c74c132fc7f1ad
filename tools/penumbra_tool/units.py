"""Sizes and durations as people write them."""

import re

from .errors import UsageError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
_BYTES = {"k": KIB, "m": MIB, "g": GIB, "t": 1 << 40}
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "": 1, "m": 60, "min": 60, "h": 3600}
_NUMBER = r"(\d+\.?\d*|\.\d+)\s*"


def parse_size(text: str) -> int:
    match = re.fullmatch(_NUMBER + r"([kmgt])(?:i?b)?", text.strip().lower())
    if not match:
        raise UsageError(f"'{text}' is not a size; write it like 512M or 2G")
    return int(float(match[1]) * _BYTES[match[2]])


def parse_duration(text: str) -> float:
    """Seconds, which is also the unit of a bare number."""
    match = re.fullmatch(_NUMBER + r"([a-z]*)", text.strip().lower())
    if not match or match[2] not in _SECONDS:
        raise UsageError(f"'{text}' is not a time; write it like 250ms, 30s or 5m")
    return float(match[1]) * _SECONDS[match[2]]


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def mebibytes(size: int) -> int:
    return round_up(size, MIB) // MIB
