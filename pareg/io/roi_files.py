"""Sections and regions, written so that `read_rois` and Fiji read them back."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import roifile

from pareg.core.rois import Region, Section


def _polygon(region: Region) -> np.ndarray:
    """Several outlines as one, joined there and back by lines that enclose nothing."""
    if len(region.outlines) == 1:
        return region.outlines[0]
    return np.concatenate([np.r_[outline, outline[:1], region.outlines[0][:1]] for outline in region.outlines])


def _entry(roi: Section | Region) -> dict[str, object]:
    if isinstance(roi, Region):
        return {"name": roi.name, "polygon": _polygon(roi).round(3).tolist()}
    return {"name": roi.name, "line": np.round([roi.start, roi.end], 3).tolist(), "width": float(roi.width)}


def write_rois(path: Path, rois: Sequence[Section | Region]) -> None:
    """As JSON, with a line for each."""
    path.write_text("[\n" + ",\n".join(json.dumps(_entry(roi), ensure_ascii=False) for roi in rois) + "\n]\n", "utf-8")


def _for_fiji(roi: Section | Region) -> roifile.ImagejRoi:
    if isinstance(roi, Region):  # ImageJ counts an area's coordinates from the first pixel's corner
        area = roifile.ImagejRoi.frompoints(_polygon(roi) + 0.5, name=roi.name)
        area.roitype = roifile.ROI_TYPE.POLYGON
        return area
    (x1, y1), (x2, y2), width = roi.start, roi.end, max(round(roi.width), 2)
    return roifile.ImagejRoi(
        roitype=roifile.ROI_TYPE.LINE, name=roi.name, x1=x1, y1=y1, x2=x2, y2=y2, stroke_width=width
    )


def write_roi_set(path: Path, rois: Sequence[Section | Region]) -> None:
    """As a set for Fiji's ROI Manager."""
    names = [f"{number:04}" for number in range(1, len(rois) + 1)]
    roifile.roiwrite(path, list(map(_for_fiji, rois)), name=names, mode="w")
