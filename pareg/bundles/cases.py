"""An inference config's cases: where their rows come from, and what is said of them at the end."""

import json
import logging
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pareg
from pareg.bundles.guard import FAILED, is_command, refusing
from pareg.bundles.keys import typed
from pareg.bundles.parts import located
from pareg.core.errors import InputError
from pareg.io.formats import reading
from pareg.io.manifest import FORMS, MOVIE_FILES, PAIR_FILES, cases_in
from pareg.io.tables import Table
from pareg.training.evaluator import CaseEvaluator

SECTION = "testing"
COLUMNS = {*PAIR_FILES, *MOVIE_FILES, *(name for form in FORMS for name in form)}
FIGURES = ("psnr", "ncc", "ssim", "dsc", "tre")


def _listed(datalist: Any) -> tuple[list[dict[str, Any]], Path]:
    """A datalist's rows and its file. A config may hold the rows themselves."""
    path, listed = Path("datalist"), datalist
    if not isinstance(datalist, list):
        with reading(path := Path(str(datalist)), "datalist"):
            content = json.loads(path.read_text("utf-8-sig"))
        listed = content.get(SECTION) if isinstance(content, dict) else None
    if not (isinstance(listed, list) and listed and all(isinstance(row, dict) for row in listed)):
        raise InputError(f"{path} needs a list {SECTION!r} of rows, each with an id and its files")
    return listed, path


def _cohort(listed: Sequence[Mapping[str, Any]], path: Path, base: Path) -> list[dict[str, Any]]:
    """A manifest's rules hold for its columns. Lists of files, and columns for other transforms, join their case."""
    cells = [
        {name: str(value) for name, value in row.items() if name in COLUMNS and isinstance(value, str | int)}
        for row in listed
    ]
    header = list(dict.fromkeys(name for row in cells for name in row))
    texts = [[row.get(name, "") for name in header] for row in cells]
    manifest = cases_in(Table(path, header, texts, list(range(1, len(texts) + 1))), base)
    for name, fault in manifest.faults.items():
        raise InputError(f"{path}, {name}: {fault}")
    for note in manifest.notes:
        logging.getLogger(__name__).warning("%s: %s", path, note)
    further = {
        plain["id"].strip(): {name: located(base, value) for name, value in row.items() if value and name not in plain}
        for row, plain in zip(listed, cells, strict=True)
    }
    return [{"id": name, **files, **further[name]} for name, files in manifest.cases.items()]


@refusing
def rows(datalist: Any, dataset_dir: Any, **case: Any) -> list[dict[str, Any]]:
    """The rows of the datalist, each with its `id`, or else that of the one case whose files are given by role."""
    datalist, dataset_dir = typed(datalist), typed(dataset_dir)
    case = {role: files for role, files in typed(case).items() if files}
    if datalist is None:
        return [{role: located(dataset_dir, files) for role, files in case.items()}] if case else []
    if case:
        raise InputError(f"{next(iter(case))} would have no effect beside a datalist; put it in the rows")
    listed, path = _listed(datalist)
    return _cohort(listed, path, path.parent if dataset_dir is None else Path(str(dataset_dir)))


def _conclude(lines: Sequence[Mapping[str, Any]]) -> None:
    """A line for each case or method. The command ends with status 3 if one of them has failed."""
    for line in lines:
        figures = [f"{name} {line[name]:.3f}" for name in FIGURES if line.get(name) is not None]
        said = "; ".join(filter(None, [line.get("verdict"), ", ".join(figures), line.get("error")]))
        print(f"{line['name']}: {said}", file=sys.stderr if line.get("verdict") == "failed" else sys.stdout)
    if is_command() and any(line.get("verdict") == "failed" for line in lines):
        raise SystemExit(FAILED)


@refusing
def run(evaluator: CaseEvaluator, *roles: str) -> None:
    """Run an inference config. Each of its cases needs a file for each of the `roles`."""
    given = evaluator.dataset.data or [{}]
    if missing := [role for row in given for role in roles if role not in row]:
        raise InputError(f"give --{missing[0]}, or a --datalist whose rows have it")
    evaluator.run()
    lines = [
        {"name": name or "verdict", "verdict": result.verdict, **result.after, "error": "; ".join(result.reasons)}
        for name, result in evaluator.results.items()
    ]
    _conclude(lines + [{"name": name, "verdict": "failed", "error": error} for name, error in evaluator.errors.items()])


@refusing
def compare(inputs: Sequence[Any], dataset_dir: Any, landmarks: Any, options: Mapping[str, Any], **keys: Any) -> None:
    """Run a compare.yaml. `options` and `keys` are keywords of `pareg.compare`."""
    if twice := [name for name in options if name in (*keys, "landmarks")]:
        raise InputError(f"{twice[0]} in options would have no effect, since the config sets it")
    points = typed(landmarks) and located(dataset_dir, landmarks)
    comparison = pareg.compare(located(dataset_dir, inputs), landmarks=points, **typed({**keys, **options}))
    _conclude([{"name": row["method"], **row} for row in comparison.rows])
