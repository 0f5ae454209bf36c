import re
from base64 import b64decode

import cv2
import numpy as np
import pytest

import pareg
from pareg.core.deformation import Deformation, node_grid
from pareg.core.resample import resample
from pareg.evaluation.pair_review import PairReview
from pareg.reports.pages import notebook_html, pair_page
from pareg.reports.quantities import QUANTITIES


def settled(page):
    page.wait_for_selector("#viewer[aria-busy=false]")


def picture(page, name="overlay"):
    settled(page)
    encoded = b64decode(page.evaluate(f"document.getElementById('{name}').toDataURL()").partition(",")[2])
    return cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB).astype(float)


def mismatch(overlay):
    return np.abs(overlay[..., 0] - overlay[..., 1]).sum() / overlay.max(-1).sum()


def test_the_first_screen_says_what_was_done_and_how_well(opened, check_layout, registered, pair):
    with opened(registered[0] / "report.html") as page:
        header, tre = page.locator("header"), registered[1].result.after["tre"]
        assert header.bounding_box()["height"] < 400
        text = header.inner_text()
        assert text.startswith("Registration of moving.nii to fixed.nii")
        assert f"Method {registered[1].result.method}" in text
        assert "The registration worked" in text
        assert f"now off by {tre:.2g} mm, or {tre / 1.6:.2f} times the voxel size of 1.6 mm" in text
        assert not page.locator("nav").count()
        assert str(pair.files[0].parent) not in page.content()
        assert not re.search(r"\w_\w", page.inner_text("#figures"))
        check_layout(page)
        assert page.get_by_text("interpolation", exact=True).is_visible()


def test_every_figure_has_a_name(registered, stabilized):
    for result in (registered[1].result, pareg.load(stabilized).result):
        assert set(result.after) | set(result.evidence) <= set(QUANTITIES)


def test_before_and_after_blink(opened, registered):
    with opened(registered[0] / "report.html") as page:
        after = picture(page)
        page.get_by_label("Before", exact=True).check()
        assert mismatch(picture(page)) > 1.5 * mismatch(after)
        page.get_by_label("Fixed", exact=True).check()
        assert mismatch(picture(page)) == 0
        page.get_by_text("Blink before/after").click()
        for stage in ("before", "after", "before"):
            page.wait_for_function("text => document.body.innerText.includes(text)", arg=f"Both scans, {stage}")
        page.get_by_text("Blink before/after").click()
        assert np.array_equal(picture(page), after)


@pytest.mark.parametrize("axis", [0, 2])
def test_a_slab_of_one_voxel_is_that_slice_of_the_scan(opened, registered, pair, axis):
    values, grid = pair.fixed.values, pair.fixed.grid
    depth = values.shape[axis] // 2 - 3
    with opened(registered[0] / "report.html") as page:
        for label in ("Fixed", "All signal", f"Along {'zyx'[axis]}"):
            page.get_by_label(label, exact=True).check()
        page.get_by_label("Slab").fill("0")
        settled(page)
        page.get_by_label("Depth").fill(str(depth))
        shown = picture(page)[..., 0]
        ends = [grid.to_points(np.eye(3)[axis] * (depth + side))[2 - axis] for side in (-0.5, 0.5)]
        state = re.match(rf"A slab of 1 voxel, {'zyx'[axis]} from (\S+) to (\S+) mm", page.inner_text("[name=state]"))
        assert list(map(float, state.groups())) == pytest.approx(ends, abs=0.06)
    height, width = np.delete(values.shape, axis)
    margin = round((len(shown) - shown.shape[1] * height / width) / 2)
    shown = cv2.resize(shown[margin : len(shown) - margin], (width, height), interpolation=cv2.INTER_AREA)
    fits = [np.corrcoef(shown.ravel(), values.take(n, axis).ravel())[0, 1] for n in (depth - 1, depth, depth + 1)]
    assert fits[1] > max(fits[0], fits[2], 0.65) + 0.05


def test_a_click_goes_to_a_vessel_at_its_depth_and_a_drag_pans(opened, check_layout, registered):
    with opened(registered[0] / "report.html") as page:
        page.get_by_label("Fixed", exact=True).check()
        whole = picture(page)
        row, column = np.unravel_index(cv2.blur(whole[..., 0], (9, 9)).argmax(), whole.shape[:2])
        canvas = page.locator("#overlay")
        scale = canvas.bounding_box()["width"] / whole.shape[1]
        canvas.click(position={"x": column * scale, "y": row * scale})
        page.get_by_text("A slab of 7 voxels").wait_for()
        assert picture(page)[450:550, 450:550].max() > 200
        ticks = page.locator("#viewer .tick.x")
        tick = ticks.get_by_text(ticks.first.inner_text(), exact=True).first
        left, box = tick.bounding_box()["x"], canvas.bounding_box()
        page.mouse.move(box["x"] + 200, box["y"] + 200)
        page.mouse.down()
        page.mouse.move(box["x"] + 220, box["y"] + 200)
        page.mouse.up()
        settled(page)
        assert tick.bounding_box()["x"] == pytest.approx(left + 20, abs=1)
        page.get_by_text("Show all").click()
        assert np.array_equal(picture(page), whole)
        page.get_by_label("Zoom").fill("2")
        page.get_by_label("Along x", exact=True).check()
        settled(page)
        check_layout(page)


def test_a_wrong_region_is_yellow_named_and_one_click_away(opened, check_layout, registered, pair, tmp_path):
    good, grid = registered[1], pair.fixed.grid
    spoilt = np.median(pair.landmarks[0], axis=0) + np.array([25, 0, 0])

    def slipped(points):
        near = np.exp(-((np.linalg.norm(points - spoilt, axis=-1, keepdims=True) / 28) ** 4))
        return good.deformation.to_moving(points + near * [0, 7, 5])

    wrong = Deformation.from_function(slipped, node_grid(grid))
    review = PairReview(good.review.fixed, good.review.moving, wrong, resample(pair.moving, wrong, grid))
    result = good.result.model_copy(update=review.metrics())
    (tmp_path / "report.html").write_text(pair_page(review, result)[0], "utf-8")
    with opened(tmp_path / "report.html") as page:
        assert "What to try" in page.inner_text("header")
        colours = picture(page, "map")
        yellow = np.argwhere(colours[..., 0] - colours[..., 2] > 100)
        index = (np.median(yellow, axis=0) / colours.shape[:2] * grid.shape[1:]) - 0.5
        assert grid.to_points(np.r_[0, index])[:2] == pytest.approx(spoilt[:2], abs=12)
        assert (colours[..., 2] - colours[..., 0] > 100).sum() > len(yellow)
        page.get_by_text("Show the region").first.click()
        page.get_by_text("A slab of").wait_for()
        page.locator("#map").hover()
        middle = re.findall(r"= (-?[\d.]+)", page.inner_text("[name=pointer]"))
        assert list(map(float, middle)) == pytest.approx(result.regions[0].centre[:2], abs=2)
        check_layout(page)


def test_a_failed_pair_says_so_and_no_report_skips_the_page(opened, check_layout, movie, tmp_path):
    images = movie.frames[0, :, :160] * 0, movie.frames[2, :, :160]
    result = pareg.register(*images, tmp_path / "out", patches=600)
    with opened(tmp_path / "out" / "report.html", color_scheme="dark") as page:
        assert "The registration failed" in page.inner_text("header")
        assert "What went wrong" in page.inner_text("header")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 27)"
        assert not page.get_by_label("Slab").is_visible()
        check_layout(page)
    result.save(tmp_path / "bare", report=False)
    assert not (tmp_path / "bare" / "report.html").exists()


def test_a_notebook_shows_the_verdict_and_the_overlay(registered):
    html = notebook_html(registered[1].result, (registered[0] / "overlay.png").read_bytes())
    assert "The registration worked" in html
    assert '<img src="data:image/png' in html
    assert "<img" not in notebook_html(registered[1].result, None)
