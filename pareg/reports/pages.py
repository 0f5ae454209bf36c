"""report.html of a result, a comparison or a study: one page that needs no network, with the verdict first."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pareg.io.file_names import without_folders
from pareg.io.movie_result import MovieResult
from pareg.io.pair_result import PairResult
from pareg.io.result import Result
from pareg.io.result_file import OVERLAY, REPORT
from pareg.reports import (
    comparison,
    film,
    movie_figures,
    pair_figures,
    pair_viewer,
    pictures,
    quantities,
    study,
    summary,
)
from pareg.reports.charts import Axis

if TYPE_CHECKING:
    from pareg.evaluation.movie_review import MovieReview
    from pareg.evaluation.pair_review import PairReview

Row = Mapping[str, Any]
COMPARED_WIDTH = 1000
"""Of each method's overlay on the page of a comparison, in pixels."""


def _static(name: str) -> Markup:
    return Markup((files(__package__) / "static" / name).read_text("utf-8"))


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=StrictUndefined,
    )
    environment.globals.update(static=_static, quantity=quantities.quantity, amount=quantities.amount, REPORT=REPORT)
    environment.filters.update(
        png=lambda picture: pictures.address(pictures.png(picture)),
        jpeg=lambda picture: pictures.address(pictures.jpeg(picture)),
        number=quantities.number,
        setting=quantities.setting,
        sentence=summary.sentence,
        without_folders=without_folders,
    )
    return environment


def _render(template: str, **content: Any) -> str:
    return _templates().get_template(template).render(**content)


def _inputs(result: Result) -> dict[str, str]:
    return {source.role: ", ".join(map(summary.input_name, result.inputs_as(source.role))) for source in result.inputs}


def _result_page(
    template: str, result: Result, overlays: list[list[pictures.Panel]], **content: Any
) -> tuple[str, bytes]:
    after = result.after | ({} if result.estimated_error is None else {"estimated_error": result.estimated_error})
    figures = {
        "Geometry": [key for key in quantities.GEOMETRY if key in after],
        "Similarity": [key for key in quantities.SIMILARITY if key in after],
        "Other": [key for key in after if key not in quantities.GEOMETRY | quantities.SIMILARITY],
    }
    details = {
        "Inputs": _inputs(result),
        "Settings": result.settings,
        "Seconds": result.seconds,
        "Versions": result.versions,
    }
    page = _render(template, result=result, after=after, figures=figures, details=details, overlays=overlays, **content)
    return page, pictures.png(pictures.contact_sheet(overlays))


def pair_page(review: "PairReview", result: PairResult) -> tuple[str, bytes]:
    """The page, and overlay.png."""
    grid, vessels = review.fixed.image.grid, pair_figures.vessel_pictures(review)
    return _result_page(
        "pair.html",
        result,
        pair_figures.overlays(review, vessels),
        summary=summary.summarise(result, grid),
        viewer=pair_viewer.viewer_data(review, vessels, [] if result.verdict == "failed" else result.regions),
        solid=grid.ndim == 3,
        on_vessels=pair_figures.needs_vesselness(review),
        charts=pair_figures.charts(review, result.losses),
    )


def movie_page(review: "MovieReview", result: MovieResult) -> tuple[str, bytes]:
    """The page, and overlay.png."""
    flagged, grid = summary.flagged_frames(result), review.grid
    return _result_page(
        "movie.html",
        result,
        movie_figures.overlays(review),
        summary=summary.summarise(result, grid, review.interval_s),
        player=film.player_data(review, result),
        screens={stage: pictures.Panel(stage, np.empty(0), grid.extent, grid.unit) for stage in pair_figures.STAGES},
        flagged=flagged,
        timeline=movie_figures.flag_bands(flagged, result.frames, Axis("", -0.5, result.frames - 0.5, [])),
        traces=movie_figures.traces(review, flagged),
        means=movie_figures.means(review),
        lines=movie_figures.line_zoom(review),
        steadiness=movie_figures.steadiness(review, result),
        information=movie_figures.information(result),
        WIDE=pictures.WIDE,
    )


def comparison_page(rows: Sequence[Row], results: Mapping[str, Result], folder: Callable[[str], Path]) -> str:
    """`rows` are those of results.csv, best first. `folder(name)` holds that run's overlay.png now."""
    methods, first = [row for row in rows if row.get("verdict")], next(iter(results.values()), None)
    unit = first.unit if first else ""

    def known(*keys: str) -> list[str]:
        return [key for key in keys if any(row.get(key) is not None for row in rows)]

    return _render(
        "comparison.html",
        subject=summary.subject(first) if first else "No run finished",
        advice=comparison.recommend(methods, unit),
        methods=methods,
        rows=rows,
        results=results,
        unit=unit,
        geometry=known("tre", "estimated_error", "width_change", "folded", "seconds_estimate", "peak_memory_mb"),
        similarity=known("dsc", "ncc", "ssim", "psnr"),
        changes_widths=summary.changes_widths,
        overlays={
            name: pictures.thumbnail(file.read_bytes(), COMPARED_WIDTH)
            for name in results
            if (file := folder(name) / OVERLAY).exists()
        },
        details={"Inputs": _inputs(first) if first else {}}
        | {f"Settings of {name}": result.settings for name, result in results.items()},
    )


def study_page(cases: Sequence[Row], rows: Sequence[Row] = ()) -> str:
    """`cases` are the rows of summary.csv, each with the relative path of its `report`; `rows` those of study.csv."""
    ordered = study.by_urgency(cases)
    return _render(
        "study.html",
        cases=ordered,
        flagged=[case for case in ordered if case["verdict"] != "ok"],
        columns=[key for key in ("estimated_error", "tre") if any(case.get(key) is not None for case in cases)],
        visits=study.by_subject(cases),
        courses=study.courses(rows),
    )


def notebook_html(result: Result, overlay: bytes | None) -> str:
    """A result's verdict in sentences above its overlay.png, as a fragment that leaves a notebook's styles alone."""
    return _render("notebook.html", summary=summary.summarise(result), overlay=overlay and pictures.address(overlay))
