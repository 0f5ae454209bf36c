"""The manual's examples, on small inputs under the demo's file names, and its worked studies against their truth."""

import csv
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from distributed import LocalCluster

from pareg.bundles import ROOT

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [
    page
    for page in sorted(DOCS.glob("*.md"))
    if re.search("```(sh|python)", page.read_text("utf-8")) and not page.stem.startswith("study-")
]
# A cohort's workers and reports would double its time here, and have tests of their own.
QUICKER = {"batch": ["--no-report"]}
IN_PROCESS = {"n_workers": 1, "processes": False, "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture
def follow(command, tmp_path, monkeypatch):
    """Does what a page says, and gives its scripts' variables. A block with a name after its language is that file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pareg.jobs.batch.LocalCluster", lambda **options: LocalCluster(**options | IN_PROCESS))

    def shell(line):
        program, *arguments = (word.replace("$B", str(ROOT)) for word in shlex.split(line))
        if program == "pareg":
            status, _, error = command(*arguments, *QUICKER.get(arguments[0], ()))
            assert status == 0, f"{line}: {error}"
        else:
            monkeypatch.setattr(sys, "argv", arguments[1:])
            runpy.run_module(arguments[1], run_name="__main__")
            assert any(Path(arguments[arguments.index("--output_dir") + 1]).iterdir())

    def run(page):
        variables = {}
        for language, file, text in re.findall(r"```(\w+) ?(\S*)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            if file:
                Path(file).write_text(text, "utf-8")
            elif language == "python":
                exec(text, script := {"__name__": "example"})
                variables |= script
            elif language == "sh":
                for line in text.replace("\\\n", "").replace("B=$(python -m pareg.bundles)\n", "").splitlines():
                    shell(line)
        return variables

    return run


def column(file, name, **wanted):
    with Path(file).open(encoding="utf-8") as table:
        return np.array([row[name] for row in csv.DictReader(table) if wanted.items() <= row.items()], float)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page, pair, movie, follow, tmp_path):
    for file in (*pair.files, pair.landmark_file):
        shutil.copy(file, tmp_path)
    tifffile.imwrite("movie.tif", movie.frames[:8])
    tifffile.imwrite("so2.tif", movie.so2[:8])
    follow(page)


def test_the_study_of_scans_finds_the_truth(follow):
    truth, table = follow(DOCS / "study-scans.md")["TRUTH"], "cohort/measurements/study.csv"
    for subject, weeks in truth.items():
        widths, so2 = np.transpose(list(weeks.values()))
        place = {"subject": subject, "region": "tumour"}
        volumes = column(table, "value", quantity="vessel_volume", **place)
        assert volumes / volumes[0] == pytest.approx((widths / widths[0]) ** 2, abs=0.11)
        assert column(table, "value", quantity="so2", **place) == pytest.approx(so2, abs=0.006)


def test_the_study_of_movies_finds_the_truth(follow):
    variables, table = follow(DOCS / "study-movies.md"), "still/measurements/measurements.csv"
    assert column(table, "value", roi="vein", quantity="so2") == pytest.approx(variables["movie"].vein_so2, abs=0.012)
    for group, constriction in variables["TRUTH"].items():
        artery = column("cohort/measurements/study.csv", "value", group=group, region="artery", quantity="diameter_mm")
        assert [artery[:5].mean(), artery[-5:].mean()] == pytest.approx([0.07, 0.07 * constriction], rel=0.02)


def test_links_lead_somewhere():
    for page in (*DOCS.glob("*.md"), DOCS.parent / "README.md", DOCS.parent / "CHANGELOG.md"):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name}: {file}#{anchor}"
