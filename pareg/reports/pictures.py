"""Arrays as pictures: display scaling, two-colour overlays, scale bars and encoding."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from pareg.reports.charts import round_step

SHEET_WIDTH, PANEL_HEIGHT, TITLE_HEIGHT, GAP = 1200, 700, 26, 6
"""overlay.png, in pixels. `PANEL_HEIGHT` is the most that one picture takes."""
WIDE = 1.8
"""From this width per height on, before and after stand one above the other."""


def displayed(values: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
    """In [0, 1] by the percentiles of `like`, with a gamma that shows faint vessels."""
    low, high = np.percentile(np.nan_to_num((values if like is None else like).ravel()[::7]), [5, 99.7]).tolist()
    return ((np.nan_to_num(values) - low) / (high - low or 1)).clip(0, 1) ** 0.7


def as_bytes(levels: np.ndarray) -> np.ndarray:
    return np.rint(255 * levels).astype(np.uint8)


def green_magenta(pair: Iterable[np.ndarray]) -> np.ndarray:
    """Two images as one, the first green and the second magenta; where they agree it is grey.

    Without red or green cones these are yellow and blue, which still differ from each other and from grey.
    """
    first, second = (as_bytes(displayed(image)) for image in pair)
    return np.stack([second, first, second], -1)


def png(picture: np.ndarray) -> bytes:
    return cv2.imencode(".png", picture)[1].tobytes()


def jpeg(picture: np.ndarray, quality: int = 88) -> bytes:
    """Colour keeps its full resolution, since a fringe of one pixel is what an overlay is looked at for."""
    options = [
        cv2.IMWRITE_JPEG_QUALITY,
        quality,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
    ]
    return cv2.imencode(".jpg", picture, options)[1].tobytes()


def address(encoded: bytes) -> str:
    """A PNG or JPEG picture as a data URL."""
    return f"data:image/{'png' if encoded[1:4] == b'PNG' else 'jpeg'};base64,{b64encode(encoded).decode()}"


def thumbnail(encoded: bytes, width: int) -> str:
    picture = np.asarray(cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR))
    return address(jpeg(fitted(picture, width, round(width * picture.shape[0] / picture.shape[1]))))


def fitted(picture: np.ndarray, width: int, height: int) -> np.ndarray:
    """Down to half the size, linear interpolation skips no pixel, and it is several times faster than the area mean."""
    skips = 2 * height < picture.shape[0] or 2 * width < picture.shape[1]
    size = max(width, 1), max(height, 1)
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA if skips else cv2.INTER_LINEAR)


class ScaleBar(NamedTuple):
    share: float
    """Of the picture's width."""
    text: str


def scale_bar(width: float, unit: str) -> ScaleBar:
    length = round_step(width / 8)
    return ScaleBar(length / width, f"{length:g} {'px' if unit == 'voxel' else unit}")


class Panel(NamedTuple):
    """An 8-bit picture that is `size` (height, width) in `unit`."""

    title: str
    picture: np.ndarray
    size: np.ndarray
    unit: str

    @property
    def aspect(self) -> float:
        return float(self.size[1] / self.size[0])

    @property
    def small(self) -> np.ndarray:
        """The picture on no more pixels than a page gives it."""
        height, width = self.picture.shape[:2]
        return fitted(self.picture, min(width, SHEET_WIDTH), min(height, SHEET_WIDTH))

    @property
    def bar(self) -> ScaleBar:
        return scale_bar(float(self.size[1]), self.unit)


def _titled(panel: Panel, room: int) -> np.ndarray:
    """The title and the scale bar stand above the picture, where they hide nothing and always fit."""
    width = max(min(room, round(PANEL_HEIGHT * panel.aspect)), 1)
    picture = fitted(panel.picture, width, round(width / panel.aspect))
    canvas = np.full((TITLE_HEIGHT + len(picture), room, 3), 40, np.uint8)
    canvas[TITLE_HEIGHT:, :width] = picture
    font, white, baseline = cv2.FontFace("sans"), (255, 255, 255), TITLE_HEIGHT - 8
    (left, _), _ = cv2.putText(canvas, panel.title + "    ", (4, baseline), white, font, 15)
    right = left + round(panel.bar.share * width)
    canvas[baseline - 7 : baseline - 4, left:right] = white
    cv2.putText(canvas, panel.bar.text, (right + 6, baseline), white, font, 15)
    return canvas


def contact_sheet(rows: Sequence[Sequence[Panel]]) -> np.ndarray:
    """Rows of equally many panels as one picture. A single row of wide ones is stacked."""
    if len(rows) == 1 and rows[0][0].aspect > WIDE:
        rows = [[panel] for panel in rows[0]]
    room = SHEET_WIDTH // len(rows[0]) - GAP
    drawn = [[_titled(panel, room) for panel in row] for row in rows]
    heights = [max(map(len, row)) for row in drawn]
    sheet = np.full((sum(heights), SHEET_WIDTH, 3), 40, np.uint8)
    for number, row in enumerate(drawn):
        for column, panel in enumerate(row):
            top, left = sum(heights[:number]), column * (room + GAP) + GAP // 2
            sheet[top : top + len(panel), left : left + room] = panel
    return sheet
