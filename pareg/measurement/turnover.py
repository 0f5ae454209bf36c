"""The vessels that one visit has lost or gained since the baseline, as a list and as a map."""

from typing import Any

import numpy as np

from pareg.core.image import Image
from pareg.measurement.vasculature import Vasculature

LOST, GAINED = 1, 2
NAMES = {LOST: "lost", GAINED: "gained"}


def turnover(vessels: Vasculature, visit: int) -> np.ndarray:
    """For each piece `LOST`, `GAINED` or 0."""
    first, now = vessels.present[[0, visit]] & vessels.compared
    return LOST * (first & ~now) + GAINED * (now & ~first)


def turnover_rows(vessels: Vasculature, visit: int) -> list[dict[str, Any]]:
    """A row for each stretch of vessel, the longest first. Its sizes are those in the scan that shows it."""
    unit, ndim, codes, rows = vessels.grid.unit, vessels.grid.ndim, turnover(vessels, visit), []
    for code, shown in ((LOST, 0), (GAINED, visit)):
        for run in vessels.pieces.runs(codes == code):
            pieces, lengths = vessels.pieces[run], vessels.lengths[shown, run]
            span = np.linalg.norm(np.ptp(np.concatenate(pieces.nodes), axis=0))
            row = {"change": NAMES[code], f"span_{unit}": float(span)}
            row |= dict(zip("xyz", pieces.centres[len(run) // 2].tolist(), strict=False))
            row[f"length_{unit}"] = float(lengths.sum())
            row[f"calibre_{unit}"] = float(np.average(vessels.calibres[shown, run], weights=lengths))
            row[f"{'volume' if ndim == 3 else 'area'}_{unit}{ndim}"] = float(vessels.volumes[shown, run].sum())
            rows.append(row | {f"depth_{unit}": float(vessels.depths[run].mean()) if ndim == 3 else None})
    return sorted(rows, key=lambda row: -row[f"span_{unit}"])


def turnover_map(vessels: Vasculature, visit: int) -> Image:
    """On the baseline's working grid. Each vessel is drawn at its calibre, and at least thick enough to be unbroken."""
    grid, codes = vessels.visits[0].scan.work.grid, turnover(vessels, visit)
    values, changed = np.zeros(grid.shape, np.uint8), np.flatnonzero(codes)
    lines = vessels.pieces[changed].at(np.linspace(-1, 1, 11))
    for piece, line in zip(changed, lines, strict=True):
        radius = max(vessels.calibres[[0, visit], piece].max(), np.linalg.norm(grid.spacing)) / 2
        index, reach = grid.to_index(line), radius / grid.spacing
        low, high = np.ceil(index.min(0) - reach).clip(0), np.minimum(index.max(0) + reach + 1, grid.shape)
        box = np.indices((high.astype(int) - low.astype(int)).clip(0)).reshape(grid.ndim, -1).T + low.astype(int)
        near = np.linalg.norm(grid.to_points(box)[:, None] - line, axis=2).min(1) <= radius
        values[tuple(box[near].T)] = codes[piece]
    return Image(values, grid)
