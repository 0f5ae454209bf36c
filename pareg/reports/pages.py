"""report.html: one page that needs no network, with the verdict first."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from pareg.evaluation.movie_review import MovieReview
from pareg.evaluation.pair_review import PairReview
from pareg.io.movie_result import MovieResult
from pareg.io.result import Result
from pareg.reports import figures, movie_figures, pair_figures

Section = tuple[str, str, bytes]
"""A heading, a caption and a PNG picture."""
TWO_COLOURS = "Where both agree, vessels are grey; colour marks misalignment or real change."


def _address(picture: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{b64encode(picture).decode()}"


def _text(value: Any) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def _render(**content: Any) -> str:
    environment = Environment(loader=PackageLoader(__package__, ""), autoescape=True, trim_blocks=True)
    environment.filters.update(address=_address, text=_text)
    return environment.get_template("page.html").render(**content)


def _sections(*wanted: tuple[str, str, Figure | None]) -> list[Section]:
    return [(title, caption, figures.png(figure)) for title, caption, figure in wanted if figure is not None]


def _files(result: Result) -> dict[str, Any]:
    return {
        source.role: ", ".join(str(same.name) for same in result.inputs_as(source.role)) for source in result.inputs
    }


def _result_page(title: str, result: Result, sections: list[Section], **extra: Any) -> str:
    units = {"psnr": "dB", "line_psnr": "dB", "mi": "nats"}
    units |= {name: result.unit for name in result.after if name.startswith("tre")}
    rows = [[name, result.before.get(name), value, units.get(name)] for name, value in result.after.items()]
    details = {"evidence": result.evidence, "inputs": _files(result), "settings": result.settings}
    details |= {"seconds": result.seconds, "versions": result.versions}
    table = [["figure", "before", "after", "unit"], *rows]
    return _render(
        title=title,
        verdict=result.verdict,
        reasons=result.reasons,
        table=table,
        sections=sections,
        details=details,
        **extra,
    )


def pair_page(review: PairReview, result: Result) -> tuple[str, bytes]:
    """The page, and its first picture."""
    solid = review.fixed.image.grid.ndim == 3
    source = "the depth map" if review.fixed.depth is not None else "the surface estimated from the fixed scan"
    sections = _sections(
        ("Overlays", f"Fixed in green, moving in magenta. {TWO_COLOURS}", pair_figures.overlays(review)),
        (
            "By depth",
            f"After registration. Depth is measured from {source}.",
            pair_figures.depth_layers(review) if solid else None,
        ),
        ("Deformation and confidence", "Means over the fixed scan's vessels.", pair_figures.maps(review)),
        ("Landmarks and loss", "Landmarks only score the result.", pair_figures.curves(review, result.losses)),
    )
    return _result_page("Registration", result, sections), sections[0][2]


def movie_page(review: MovieReview, result: MovieResult) -> tuple[str, bytes]:
    """The page, and its first picture."""
    lined, several = review.line_axis is not None, len(review.shown) > 1
    sections = _sections(
        (
            "Overlays",
            f"The reference frame in green, a later one in magenta. {TWO_COLOURS}",
            movie_figures.overlays(review),
        ),
        ("Scan lines", "Where the correction changes most.", movie_figures.line_zoom(review) if lined else None),
        ("Mean images", "Motion blurs the mean.", movie_figures.means(review)),
        ("Motion and quality", "", movie_figures.traces(review)),
        ("Similarity between frames", "", movie_figures.information(review) if several else None),
    )
    length, text = figures.scale_bar(review.grid.extent[1], review.grid.unit)
    player = {
        "film": {
            stage: [_address(frame, "jpeg") for frame in own] for stage, own in movie_figures.film(review).items()
        },
        "numbers": review.shown.tolist(),
        "bar": {"percent": 100 * length / review.grid.extent[1], "text": text},
    }
    page = _result_page("Stabilization", result, sections, player=player, bad_frames=result.bad_frames)
    return page, sections[0][2]


def comparison_page(
    rows: list[dict[str, Any]], columns: Sequence[str], results: Mapping[str, Result], overlays: dict[str, Path]
) -> str:
    """The verdict is that of the method which fared worst."""
    verdict = max((row.get("verdict", "ok") for row in rows), key=["ok", "doubtful", "failed"].index)
    reasons = [f"{name}: {reason}" for name, result in results.items() for reason in result.reasons]
    reasons += [f"{row['method']}: {row['error']}" for row in rows if row.get("error")]
    first = next(iter(results.values()), None)
    titles = [f"tre ({first.unit})" if key == "tre" and first else key for key in columns]
    return _render(
        title="Comparison",
        verdict=verdict,
        reasons=reasons,
        note="Trust landmark error (tre) over similarity: a warp that erases real change also raises similarity.",
        table=[titles, *([row.get(key) for key in columns] for row in rows)],
        sections=[(name, TWO_COLOURS, path.read_bytes()) for name, path in overlays.items()],
        details={"inputs": _files(first) if first else {}}
        | {name: result.settings for name, result in results.items()},
    )
