"""What the name of a further map says about it."""

import re
from collections.abc import Container

import numpy as np

_SATURATION = re.compile(r"s[apt]?o[-_ ]?[2₂]|satur|oxygen|(?<![a-z])sat(?![a-z])", re.IGNORECASE)
MOST_FRACTION = 2.0
"""A saturation that exceeds this is in percent, or in a scale of its own."""


def is_saturation(name: str) -> bool:
    """Such a map means something only where there is a signal, and programs write 0 elsewhere."""
    return bool(_SATURATION.search(name))


def free_name(name: str, taken: Container[str]) -> str:
    """A map never takes the place of another quantity."""
    return free_name(f"also_{name}", taken) if name in taken else name


def unit_of(name: str, values: np.ndarray) -> str:
    return "fraction" if name == "so2" and not np.nanmax(values, initial=0) > MOST_FRACTION else "a.u."
