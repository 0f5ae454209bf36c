"""metrics.json, in every released format version."""

import json
from pathlib import Path
from typing import Any

from pareg.core.errors import InputError
from pareg.io.formats import check_version, reading, split_variable
from pareg.io.inputs import SAMPLED
from pareg.io.movie_result import MovieResult
from pareg.io.pair_result import PairResult
from pareg.io.result import FORMAT_VERSION, Result
from pareg.io.staging import METRICS as METRICS
from pareg.io.swap import finish_swap

OVERLAY, REPORT = "overlay.png", "report.html"


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    """It had no version and no recipe, one layout for all inputs, and absolute paths. It closed every gap."""
    layout, marks, written = old.pop("layout") | {"close_gaps": True}, old.pop("input_marks"), old["outputs"]
    named = [(role, name) for role, given in old["inputs"].items() for name in (given if role == "also" else [given])]
    inputs = []
    for (role, name), mark in zip(named, marks, strict=True):
        path, variable = split_variable(name) if name else (None, None)
        where = {"path": path, "origin": path, "variable": variable, "fingerprint": mark and SAMPLED + mark}
        inputs.append({"role": role, "layout": layout, **where})
    outputs = [{"role": "registered", "name": written["registered"]}]
    if "stack" in old["inputs"]:
        outputs += [{"role": "also", "name": name} for name in written["also"]]
        outputs = [output | {"layout": stated} for output, stated in zip(outputs, written["layouts"], strict=True)]
    else:
        outputs += [{"role": role, "name": f"{role}.nii.gz"} for role in ("confidence", "overlap")]
    return old | {"kind": "movie" if "stack" in old["inputs"] else "pair", "inputs": inputs, "outputs": outputs}


def read_result(folder: Path) -> PairResult | MovieResult:
    finish_swap(folder)
    if not (folder / METRICS).is_file():
        raise InputError(f"{folder} holds no pareg result: {METRICS} is missing")
    with reading(folder / METRICS, "pareg"):
        content = json.loads((folder / METRICS).read_text("utf-8"))
        if "format_version" not in content:
            content = _from_version_1(content)
        check_version(content.get("format_version", 1), FORMAT_VERSION)
        kind = MovieResult if content["kind"] == "movie" else PairResult
        return kind.model_validate(content, context={"folder": folder.resolve()})


def write_result(folder: Path, result: Result, home: Path | None = None) -> None:
    """`home` is where the folder will lie in the end, if not where it is now."""
    (folder / METRICS).write_text(json.dumps(result.plain(home or folder), indent=1, allow_nan=False) + "\n", "utf-8")
