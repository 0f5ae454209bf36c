"""A picture in a figure that matplotlib draws. Pages do without that, since it is slow to import."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from pareg.reports.pictures import scale_bar


def show(axes: Axes, image: np.ndarray, size: np.ndarray, unit: str, title: str, **style: object) -> AxesImage:
    """An image that is `size` (height, width) in `unit`, with a title and a scale bar."""
    height, width = size
    drawn = axes.imshow(image, extent=(0, width, height, 0), interpolation="auto", **{"cmap": "gray", **style})  # type: ignore[arg-type]
    share, text = scale_bar(width, unit)
    x, y = 0.03 * width, height - 0.03 * min(width, 2 * height)
    axes.plot(
        [x, x + share * width], [y, y], color="yellow", linewidth=2.5, solid_capstyle="butt", scalex=False, scaley=False
    )
    axes.annotate(text, (x, y), (0, 4), textcoords="offset points", color="yellow", fontsize=9)
    axes.set_title(title, fontsize=10, y=1, parse_math=False)
    axes.set_axis_off()
    return drawn
