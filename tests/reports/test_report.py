import shutil

import pytest

import pareg


def visit(browser, report, act=lambda page: None):
    """The page's text, once it has loaded without an error or a request."""
    with browser() as page:
        trouble = []
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.route(lambda url: url != report.as_uri(), lambda route: (trouble.append(route.request.url), route.abort()))
        page.goto(report.as_uri())
        act(page)
        assert page.evaluate(
            "document.images.length > 3 && [...document.images].every(image => image.naturalWidth > 50)"
        )
        assert trouble == []
        return page.inner_text("body")


def test_the_pair_report_leads_with_the_verdict(browser, registered):
    text = visit(browser, registered[0] / "report.html")
    assert text.startswith("Registration: ok")
    assert all(
        heading in text for heading in ("Overlays", "By depth", "Deformation and confidence", "Landmarks and loss")
    )


def test_the_movie_plays_and_file_names_stay_text(browser, movie_file, tmp_path):
    name = "<img src=x onerror=alert(1)>{{7*7}}.npy"
    pareg.stabilize(shutil.copy(movie_file, tmp_path / name), tmp_path / "out")

    def play(page):
        page.click("#play")
        page.get_by_text("frame 3", exact=True).wait_for()
        page.click("#play")
        page.wait_for_function("() => [...document.images].every(image => image.complete)")

    text = visit(browser, tmp_path / "out" / "report.html", play)
    assert text.startswith("Stabilization: ok")
    assert name in text


@pytest.mark.parametrize("blank", [False, True])
def test_flat_pairs_get_a_report_and_no_report_skips_it(movie, tmp_path, blank):
    images = movie.frames[0] * (not blank), movie.frames[2]
    for report in (True, False):
        pareg.register(*images, tmp_path, report=report, overwrite=True, patches=600)
        assert (tmp_path / "report.html").exists() == report
