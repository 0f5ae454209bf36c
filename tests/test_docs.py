"""The manual's examples, on small inputs under the demo's file names."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import tifffile

from pareg.bundles import ROOT

PAGES = [
    page
    for page in sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
    if re.search("```(sh|python)", page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page, pair, movie, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in (*pair.files, pair.landmark_file):
        shutil.copy(file, tmp_path)
    tifffile.imwrite("movie.tif", movie.frames[:8])
    tifffile.imwrite("so2.tif", movie.so2[:8])
    for language, text in re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(text, {"__name__": "example"})
            continue
        for line in text.replace("\\\n", "").replace("B=$(python -m pareg.bundles)\n", "").splitlines():
            program, *arguments = (word.replace("$B", str(ROOT)) for word in shlex.split(line))
            if program == "pareg":
                status, _, error = command(*arguments)
                assert status == 0, f"{line}: {error}"
            else:
                monkeypatch.setattr(sys, "argv", arguments[1:])
                runpy.run_module(arguments[1], run_name="__main__")
                assert any(Path(arguments[arguments.index("--output_dir") + 1]).iterdir())
