"""The pages of a comparison and of a study."""

import re

import numpy as np
import pytest

from pareg.reports import charts
from pareg.reports.comparison import recommend
from pareg.reports.pages import comparison_page, pair_page, study_page

FIGURES = {"verdict": "ok", "folded": 0.0, "seconds_estimate": 1.5, "peak_memory_mb": 1234.5, "estimated_error": 0.1}
FIGURES |= {"dsc": 0.8, "ncc": 0.9, "ssim": 0.9, "psnr": 31.0}
DIS = FIGURES | {"method": "dis", "tre": 0.08, "width_change": 0.3}
SPLINE = FIGURES | {"method": "spline knots=8 #2", "tre": 0.09, "width_change": 0.004}
CRASHED = {"method": "unet", "verdict": "failed", "error": "/data/Jane Doe/<b>model.pt: no such file"}


@pytest.mark.parametrize(
    ("methods", "verdict", "headline"),
    [
        ([SPLINE, DIS, CRASHED], "ok", "Use spline knots=8 #2"),
        ([DIS, CRASHED], "doubtful", "dis does best, but changes vessel widths by 30%"),
        ([SPLINE | {"verdict": "failed"}, DIS | {"width_change": 0.0}], "ok", "Use dis"),
        ([DIS, SPLINE | {"verdict": "doubtful"}], "doubtful", "spline knots=8 #2 does best, but is doubtful"),
        ([SPLINE | {"verdict": "doubtful"}, DIS | {"width_change": 0.0}], "ok", "Use dis"),
        ([SPLINE | {"verdict": "failed"}, CRASHED], "failed", "No method worked"),
    ],
)
def test_the_recommendation(methods, verdict, headline):
    assert recommend(methods, "pixel")[:2] == (verdict, headline)


def test_without_landmarks_the_estimate_ranks():
    assert "estimated error. That of dis is 0.1 px" in recommend([DIS | {"tre": None}], "pixel").sentences[0]


@pytest.mark.parametrize(("errors", "chosen"), [((0.02, 0.08), "b"), ((0.4, 0.48), "b"), ((0.4, 0.6), "a")])
def test_estimates_that_are_level_leave_the_choice_to_the_widths(errors, chosen):
    first = FIGURES | {"method": "a", "estimated_error": errors[0], "width_change": 0.018}
    second = FIGURES | {"method": "b", "estimated_error": errors[1], "width_change": 0.01}
    assert recommend([first, second], "pixel").method == chosen


@pytest.mark.parametrize(("unit", "chosen"), [("pixel", "unet"), ("mm", "dis")])
def test_in_a_movie_a_closer_fit_does_not_excuse_an_erased_narrowing(unit, chosen):
    """The figures are those of the ear phantom with an artery that narrows to 85%. A pair may be strained that much."""
    dis = FIGURES | {"method": "dis", "estimated_error": 0.228, "width_change": 0.033}
    unet = FIGURES | {"method": "unet", "estimated_error": 0.362, "width_change": 0.011}
    advice = recommend([dis, unet], unit)
    assert advice.method == chosen
    assert ("dis ranks higher, but changes vessel widths by 3.3%." in advice.sentences) == (chosen == "unet")


def test_a_comparison_links_to_each_report_and_back(opened, check_layout, registered, tmp_path):
    result = registered[1].result.model_copy(deep=True)
    result.settings |= {"compared": True, "weights": "/data/Jane Doe/mine.pt"}
    page, overlay = pair_page(registered[1].review, result)
    results = {row["method"]: result for row in (DIS, SPLINE)}
    for name in results:
        (tmp_path / name).mkdir()
        (tmp_path / name / "report.html").write_text(page, "utf-8")
        (tmp_path / name / "overlay.png").write_bytes(overlay)
    rows = [DIS, SPLINE, CRASHED, {"method": "unregistered", "tre": 8.0}]
    (tmp_path / "report.html").write_text(comparison_page(rows, results, tmp_path.joinpath), "utf-8")
    with opened(tmp_path / "report.html") as page:
        verdict = page.inner_text(".verdict.ok")
        assert "Use spline" in verdict
        assert "dis ranks higher, but changes vessel widths by 30%" in verdict
        assert page.locator("#ranking tbody th").all_inner_texts() == [row["method"] for row in rows]
        assert "crashed\t<b>model.pt: no such file" in page.inner_text("#ranking")
        assert "Jane Doe" not in page.content()
        page.locator("#ranking").get_by_text(SPLINE["method"]).click()
        assert "mine.pt" in page.inner_text("#details")
        assert "Jane Doe" not in page.content()
        page.get_by_text("All methods of this comparison").click()
        page.wait_for_url((tmp_path / "report.html").as_uri())
        check_layout(page)


def test_a_study_shows_its_doubtful_cases_first_and_each_course(opened, check_layout, tmp_path):
    ann = {"subject": "ann", "unit": "mm"}
    cases = [
        ann | {"id": "ann-1", "verdict": "ok", "estimated_error": 0.1, "report": "ann-1/report.html"},
        ann | {"id": "ann-2", "verdict": "doubtful", "estimated_error": 2.0, "error": "it folds"},
        {"id": "bob-1", "subject": "bob", "verdict": "failed", "error": "/data/Bob Doe/1.nii is damaged"},
    ]
    values = {"baseline": 1000.0, "ann-1": 900.0, "a visit with a very long name": None, "ann-3": 600.0}
    measured = {"subject": "ann", "region": "<tumour>", "quantity": "vessel_volume", "unit": "mm³"}
    rows = [measured | {"id": visit, "value": value} for visit, value in values.items()]
    (tmp_path / "ann-1").mkdir()
    (tmp_path / "ann-1" / "report.html").write_text("<!doctype html><link rel=icon href=data:,><p id=reached>here")
    (tmp_path / "report.html").write_text(study_page(cases, rows), "utf-8")
    with opened(tmp_path / "report.html") as page:
        assert "2 of 3 cases need a look" in page.inner_text("header")
        assert [text.split()[0] for text in page.locator("#flagged tbody th").all_inner_texts()] == ["bob-1", "ann-2"]
        assert "Bob Doe" not in page.content()
        assert "<tumour>" in page.inner_text(".chart")
        path = page.locator(".plot .line").get_attribute("d")
        heights = np.array(re.findall(r" ([\d.]+)", path), float)
        assert path.count("M") == 2
        assert (heights - heights[0]) / np.ptp(heights) == pytest.approx([0, 0.25, 1], abs=1e-3)
        check_layout(page)
        page.emulate_media(media="screen")
        page.locator("#worked a").click()
        assert page.inner_text("#reached") == "here"


def test_a_long_graph_keeps_its_spike_and_its_one_flag():
    x, y = np.arange(100_000), np.zeros(100_000)
    y[61_803] = 5
    axis = charts.Axis("frame", 0, 100_000, [])
    drawn = charts.chart("", axis, "", [charts.Series("", x, y)])
    assert f"61.80 {100 - drawn.y.percent(5):.2f}" in drawn.lines[0].path
    assert len(drawn.lines[0].path) < 15_000
    assert charts.bands("bad", y > 0, axis) == [("bad", 61.8, 0.2)]
