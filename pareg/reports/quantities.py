"""What the keys of metrics.json are called on a page, with their units and which way is better."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pareg.io.file_names import without_folders

LENGTH, SHARE, YES_OR_NO = "length", "%", "yes or no"
"""In place of a unit: the result's unit of length; a share, which is shown in percent; a flag of 0 or 1."""
LOWER, HIGHER, NEAR_ONE = "lower", "higher", "near 1"


class Quantity(NamedTuple):
    name: str
    unit: str = ""
    better: str = ""


GEOMETRY = {
    "tre": Quantity("Landmark error, mean", LENGTH, LOWER),
    "tre_p95": Quantity("Landmark error, 95th percentile", LENGTH, LOWER),
    "tre_sd": Quantity("Landmark error, standard deviation", LENGTH, LOWER),
    "estimated_error": Quantity("Estimated error", LENGTH, LOWER),
    "width_change": Quantity("Change of vessel widths", SHARE, LOWER),
    "folded": Quantity("Tissue folded", SHARE, LOWER),
    "jacobian_min": Quantity("Strongest compression (least Jacobian)", "×", NEAR_ONE),
    "jacobian_max": Quantity("Strongest expansion (greatest Jacobian)", "×", NEAR_ONE),
    "jacobian_sd": Quantity("Unevenness of the warp (spread of the Jacobian)", "", LOWER),
}
SIMILARITY = {
    "dsc": Quantity("Vessel overlap (Dice)", "", HIGHER),
    "ncc": Quantity("Correlation (NCC)", "", HIGHER),
    "ssim": Quantity("Structural similarity (SSIM)", "", HIGHER),
    "psnr": Quantity("Peak signal-to-noise ratio", "dB", HIGHER),
    "mi": Quantity("Mutual information between frames", "nats", HIGHER),
    "line_ssim": Quantity("Forward against return lines, SSIM", "", HIGHER),
    "line_psnr": Quantity("Forward against return lines, PSNR", "dB", HIGHER),
    "h": Quantity("Fine detail kept by the line correction (H)", "×", "just below 1"),
    "is": Quantity("Colours kept by the line correction (IS)", "", HIGHER),
}
EVIDENCE = {
    "matched": Quantity("Vessels matched", SHARE, HIGHER),
    "relative_error": Quantity("Estimated error against a vessel's width", "×", LOWER),
    "wrong_regions": Quantity("Vessels in regions that are wrong", SHARE, LOWER),
    "mirrored": Quantity("A mirror image fits clearly better", YES_OR_NO, "no"),
    "by_chance": Quantity("The match may be chance", YES_OR_NO, "no"),
    "overlap": Quantity("Vessels that both scans cover", SHARE, HIGHER),
    "vessel_points": Quantity("Points on vessels that were checked", "", HIGHER),
    "bad": Quantity("Frames that are blank or broken", SHARE, LOWER),
    "lost": Quantity("Frames that were not found in the reference", SHARE, LOWER),
    "weak": Quantity("Frames with an estimated error above a pixel", SHARE, LOWER),
    "error": Quantity("Estimated error, without blank and broken frames", LENGTH, LOWER),
    "pinned": Quantity("View that stays with the scanner", SHARE, LOWER),
    "damaged": Quantity("Lines that are dark or torn", SHARE, LOWER),
    "quality": Quantity("Typical correlation with the reference", "", HIGHER),
}
COST = {
    "seconds_estimate": Quantity("Time to estimate", "s", LOWER),
    "peak_memory_mb": Quantity("Peak memory", "MB", LOWER),
}
QUANTITIES = GEOMETRY | SIMILARITY | EVIDENCE | COST
LENGTH_UNITS = {"pixel": "px", "voxel": "voxels"}


def quantity(key: str) -> Quantity:
    return QUANTITIES.get(key) or Quantity(key.replace("_", " ").capitalize())


def number(value: float, digits: int = 3) -> str:
    """To so many significant digits, but with no exponent and with every digit before the point."""
    if abs(value) >= 10 ** (digits - 1):
        return f"{value:,.0f}"
    return np.format_float_positional(round(value, 6) + 0.0, digits, fractional=False, trim="-")


def length(value: float, unit: str) -> str:
    return f"{number(value, 2)} {LENGTH_UNITS.get(unit, unit)}"


def amount(key: str, value: float | None, length_unit: str) -> str:
    """A figure with its unit; a dash where it is undefined."""
    if value is None or not np.isfinite(value):
        return "–"
    unit = quantity(key).unit
    if unit == YES_OR_NO:
        return "yes" if value else "no"
    if unit == SHARE:
        return f"{number(100 * value)}%"
    unit = LENGTH_UNITS.get(length_unit, length_unit) if unit == LENGTH else unit
    return f"{number(value)} {unit}".strip()


def setting(value: Any) -> str:
    """Any plain value as text, without the folders of a path."""
    if isinstance(value, Mapping):
        return ", ".join(f"{name}: {setting(part)}" for name, part in value.items())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(setting, value))}]"
    return "none" if value is None else f"{value:.4g}" if isinstance(value, float) else without_folders(str(value))
