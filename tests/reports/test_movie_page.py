import json

import cv2
import numpy as np
import pytest

import pareg
from pareg.reports import film

NAME = "<img src=x onerror=alert(1)>{{7*7}}.npy"
BUDGET = 100_000


@pytest.fixture(scope="module")
def report(movie, tmp_path_factory):
    """Of 20 tall frames: 7 and 8 are blank, 15 has a dropout. The page has room for few frames and few bytes."""
    folder, frames = tmp_path_factory.mktemp("Jane Doe"), movie.frames.transpose(0, 2, 1).copy()
    frames[7:9] = 0
    frames[15, 96:144] = 0
    np.save(folder / NAME, frames)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(film, "MOST_FRAMES", 8)
        patch.setattr(film, "FILM_BYTES", BUDGET)
        pareg.stabilize(folder / NAME, folder / "out", spacing=0.005, interval=0.5)
    return folder / "out" / "report.html"


def held(page):
    return json.loads(page.text_content("#player-data"))


def brightness(page):
    screenshot = cv2.imdecode(np.frombuffer(page.locator("#after").screenshot(), np.uint8), cv2.IMREAD_GRAYSCALE)
    return screenshot[40:-5, 5:-5].mean()


def test_the_first_screen_names_the_file_and_the_bad_frames(opened, check_layout, report):
    with opened(report) as page:
        text = page.inner_text("header")
        assert text.startswith(f"Stabilization of {NAME}")
        assert "20 frames (10 s) of 160 × 384 pixels of 0.005 mm" in text
        assert "frames 7–8 (3.5–4 s)" in text
        assert str(report.parents[1]) not in page.content()
        assert page.locator("#player").bounding_box()["height"] <= 720
        assert page.locator("#traces .tick.x").nth(1).inner_text().split() == ["5", "2.5", "s"]
        size = 0.75 * sum(len(frame) for stage in held(page)["film"].values() for frame in stage)
        assert 0.4 * BUDGET < size < 1.01 * BUDGET
        check_layout(page)


def test_the_player_shows_bad_frames_and_says_that_it_skips(opened, report):
    with opened(report) as page:
        assert "skips frames" in page.inner_text("#skipped")
        fault, slider = page.locator(".fault:visible"), page.get_by_label("Frame", exact=True)
        assert not fault.count()
        assert brightness(page) > 20
        slider.fill("7")
        assert page.inner_text("[name=moment]") == "Frame 7, 3.5 s"
        assert fault.all_inner_texts() == ["✕ blank or broken"] * 2
        assert brightness(page) < 1
        for _ in range(2):
            slider.press("ArrowRight")
        assert int(slider.input_value()) == [number for number in held(page)["numbers"] if number > 7][1]
        slider.fill("15")
        assert fault.count() == 2
        strip, frame = (page.locator(part).bounding_box() for part in (".damage i", "#before"))
        assert np.array([strip["y"] - frame["y"], strip["height"]]) * 384 / frame["height"] == pytest.approx(
            [96, 48], abs=4
        )
        page.get_by_role("button", name="Play").click()
        page.wait_for_function("() => document.querySelector('[name=position]').value < 15")
        page.get_by_role("button", name="Pause").click()


def test_a_failed_movie_opens_on_a_bad_frame(opened, check_layout, movie, tmp_path):
    frames = movie.frames[:8].copy()
    frames[3:] = 0
    pareg.stabilize(frames, tmp_path)
    with opened(tmp_path / "report.html") as page:
        assert "The stabilization failed" in page.inner_text("header")
        assert "in the frames that were corrected" in page.inner_text("header")
        assert page.inner_text("[name=moment]") == "Frame 3"
        assert page.locator(".fault.bad:visible").count() == 2
        check_layout(page)


def test_the_slider_agrees_with_the_picture_after_back(opened, stabilized, report):
    with opened(stabilized / "report.html") as page:
        assert not page.locator("#skipped").count()
        page.get_by_label("Frame", exact=True).fill("13")
        page.goto(report.as_uri())
        page.go_back()
        number = int(page.get_by_label("Frame", exact=True).input_value())
        assert page.inner_text("[name=moment]").startswith(f"Frame {number},")
        assert page.get_attribute("#after", "src") == held(page)["film"]["after"][number]


def test_the_saved_mp4_holds_before_and_after(opened, report, tmp_path):
    with opened(report) as page:
        page.get_by_label("Frames a second").select_option("5")
        with page.expect_download() as download:
            page.get_by_text("Save as MP4").click()
        download.value.save_as(tmp_path / "talk.mp4")
        numbers = held(page)["numbers"]
    video = cv2.VideoCapture(str(tmp_path / "talk.mp4"))
    assert (video.get(cv2.CAP_PROP_FPS), video.get(cv2.CAP_PROP_FRAME_COUNT)) == (5, len(numbers))
    frames = np.stack([video.read()[1][100:-120, :, 1] for _ in numbers]).astype(float)
    blank = frames.mean((1, 2)) < 3
    assert blank.tolist() == [number in (7, 8) for number in numbers]
    before, after = (side.std(0).mean() for side in np.array_split(frames[~blank], 2, axis=2))
    assert after < 0.6 * before


def test_a_long_movie_keeps_each_kind_of_flagged_frame():
    numbers = film.chosen_frames(4000, {"bad": list(range(1000, 3000)), "weak": [3333], "damaged": []}, 100)
    assert 90 <= len(numbers) <= 100
    assert {0, 1000, 2999, 3333} <= set(numbers)
    assert np.diff(numbers).max() < 50
