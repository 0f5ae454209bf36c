"""Where a movie was measured, and the courses found there, after Fig. 7 of Hong et al. 2024."""

from string import ascii_lowercase

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pareg.core.rois import Region, Section
from pareg.measurement.courses import Course, MovieCourses
from pareg.measurement.maps import MOST_FRACTION
from pareg.reports.figures import show
from pareg.reports.paper import FONT, WIDTH, label_graph, line_style, placed
from pareg.reports.pictures import displayed

MOST_PLACES = 6
"""Of each quantity. More curves cannot be told apart; the tables have all."""
GRAPH, ROW, MARGIN, LEGEND, TALLEST = (2.75, 1.25), 1.8, 0.25, 0.3, 2.6
"""In inches: a graph's size and its row's height, the room around a picture and for the legend, a picture's height."""
SO2_COLOURS = "coolwarm"
TITLES = {"diameter": "Diameter", "depth": "Depth", "intensity": "Amplitude (a.u.)", "hbt": "Total haemoglobin (a.u.)"}


def _mark(axes: Axes, found: MovieCourses, roi: Section | Region, colour: str, *, named: bool) -> None:
    lines = [np.array([roi.start, roi.end])] if isinstance(roi, Section) else [np.r_[o, o[:1]] for o in roi.outlines]
    lines = [(line + 0.5) * found.mean.grid.spacing[::-1] for line in lines]
    for line in lines:
        axes.add_line(Line2D(*line.T, color=colour, linewidth=1.1))
    if named:
        x, y = lines[0][lines[0][:, 1].argmin()]
        backing = {"facecolor": "black", "alpha": 0.6, "linewidth": 0, "pad": 1}
        axes.text(x, y, roi.name, color="white", fontsize=FONT - 1, va="bottom", bbox=backing, parse_math=False)


def _picture(axes: Axes, found: MovieCourses, image: np.ndarray) -> None:
    grid = found.mean.grid
    show(axes, (255 * image).astype(np.uint8), grid.extent, grid.unit, "", vmin=0, vmax=255).set_interpolation("none")
    axes.set_autoscale_on(False)


def places(found: MovieCourses) -> Figure:
    """The mean image with every place, and in yellow the walls that each section found."""
    height, width = found.mean.grid.extent
    figure = Figure(np.array([width, height]) * WIDTH / max(width, height))
    axes = figure.add_axes((0, 0, 1, 1))
    _picture(axes, found, displayed(np.nan_to_num(found.mean.values)))
    for outline in found.outlines.values():
        corners = (np.r_[outline, outline[:1]] + 0.5) * found.mean.grid.spacing[::-1]
        axes.add_line(Line2D(*corners.T, color="yellow", linewidth=0.5))
    sections = {roi.name for roi in found.rois if isinstance(roi, Section)}
    for roi in found.rois:
        section = isinstance(roi, Section)
        _mark(axes, found, roi, "cyan" if section else "red", named=section or roi.name not in sections)
    return figure


def _shown(found: MovieCourses) -> dict[str, list[Course]]:
    """By quantity: diameters and further maps, or the amplitude if there is no such map."""
    graphs: dict[str, list[Course]] = {}
    for course in found.courses:
        if not course.channel and not course.quantity.startswith("depth_"):
            graphs.setdefault(course.quantity, []).append(course)
    if any(not quantity.startswith(("diameter_", "intensity")) for quantity in graphs):
        graphs.pop("intensity", None)
    return {quantity: some[:MOST_PLACES] for quantity, some in graphs.items()}


def _title(course: Course) -> tuple[str, float]:
    """Of a quantity's axis, and the factor to its unit."""
    if course.unit:
        microns = course.unit == "mm" and not np.nanmax(course.values, initial=0) > 1
        name = TITLES[course.quantity.removesuffix(f"_{course.unit}")]
        return (f"{name} (µm)", 1000) if microns else (f"{name} ({course.unit})", 1)
    return "sO₂" if course.quantity == "so2" else TITLES.get(course.quantity, course.quantity), 1


def _graphs(axes: list[Axes], found: MovieCourses, some: list[Course], baseline: slice, names: list[str]) -> None:
    timed = np.isfinite(found.times).all()
    times, (title, factor) = found.times if timed else np.arange(len(found.times)), _title(some[0])
    for course in some:
        style, (percents, margin) = line_style(names.index(course.roi)), course.percent_of(baseline)
        axes[0].plot(times, factor * course.values, linewidth=1, **style)
        axes[1].plot(times, percents, linewidth=1, **style)
        axes[1].fill_between(times, percents - margin, percents + margin, color=style["color"], alpha=0.15, linewidth=0)
    axes[1].axhline(100, color="0.5", linewidth=0.5, zorder=0)
    axes[1].axvspan(times[baseline][0], times[baseline][-1], color="0.93", zorder=0)
    for graph, name in zip(axes, (title, "% of baseline"), strict=True):
        label_graph(graph, "Time (s)" if timed else "Frame", name)


def _pictures(figure: Figure, found: MovieCourses, size: np.ndarray, names: list[str]) -> list[Axes]:
    """The mean amplitude with the sections, and the mean sO2 with the regions, or else one picture with both."""
    grey = displayed(np.nan_to_num(found.mean.values))
    images = [grey]
    if found.so2 is not None and np.isfinite(found.so2).any():
        top = 100 if np.nanmedian(found.so2) > MOST_FRACTION else 1
        low = np.clip(np.floor(np.nanpercentile(found.so2[::2, ::2], 1) * 10 / top) / 10, 0, 0.5) * top
        shares = np.nan_to_num((found.so2 - low) / (top - low)).astype(np.float32)
        images.append(colormaps[SO2_COLOURS](shares)[..., :3] * (grey * np.isfinite(found.so2))[..., None])
    lefts = MARGIN + (size[0] + MARGIN) * np.arange(len(images))
    panels = [placed(figure, left, MARGIN, *size) for left in lefts]
    for axes, image in zip(panels, images, strict=True):
        _picture(axes, found, image)
    if len(images) > 1:
        bar = placed(figure, lefts[1] + size[0] + 0.05, MARGIN, 0.07, size[1])
        bar.imshow(np.linspace(1, 0, 64)[:, None], SO2_COLOURS, aspect="auto", interpolation="none")
        bar.set_axis_off()
        for place, text in ((0.97, f"{top:g}"), (0.5, "sO₂"), (0.03, f"{low:g}")):
            bar.text(1.4, place, text, fontsize=FONT - 1, va="center", transform=bar.transAxes)
    for roi in found.rois:
        if roi.name in names:
            colour = line_style(names.index(roi.name))["color"]
            _mark(panels[0 if isinstance(roi, Section) else -1], found, roi, colour, named=False)
    return panels


def courses(found: MovieCourses, baseline: slice) -> Figure:
    """Below the places, each quantity over time: as it is, and in percent of the baseline with its 95% interval."""
    graphs = _shown(found)
    names = list(dict.fromkeys(course.roi for some in graphs.values() for course in some))
    count = 1 + (found.so2 is not None)
    size = found.mean.grid.extent[::-1]
    size = size * min((WIDTH - MARGIN * (count + 1.7)) / count / size[0], TALLEST / size[1])
    top = size[1] + 2 * MARGIN + LEGEND
    figure = Figure((WIDTH, top + ROW * len(graphs) - 0.1))
    panels = _pictures(figure, found, size, names)
    for row, some in enumerate(graphs.values()):
        pair = [placed(figure, left, top + ROW * row, *GRAPH) for left in (0.7, 0.7 + WIDTH / 2)]
        _graphs(pair, found, some, baseline, names)
        panels += pair
    for letter, axes in zip(ascii_lowercase, panels, strict=False):
        axes.text(0, 1.03, f"({letter})", fontsize=FONT, weight="bold", va="bottom", transform=axes.transAxes)
    handles = [Line2D([], [], **line_style(number)) for number in range(len(names))]
    place = (0.5, 1 - (size[1] + MARGIN + LEGEND / 1.5) / figure.get_figheight())
    style = {"ncols": MOST_PLACES, "fontsize": FONT, "frameon": False, "loc": "center", "bbox_to_anchor": place}
    for text in figure.legend(handles, [f" {name}" for name in names], handletextpad=0.3, **style).get_texts():  # type: ignore[call-overload]
        text.set_parse_math(False)
    return figure
