"""`pareg train`: the bundles' training configs, one after the other, into one model file."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from monai.bundle import ConfigWorkflow

from pareg.bundles import ROOT
from pareg.bundles.guard import root_cause
from pareg.core.errors import InputError
from pareg.core.runtime import use_threads
from pareg.io.formats import path_of
from pareg.io.layout import Layout
from pareg.io.staging import staged_file
from pareg.io.weights import Role, read_weights, write_model
from pareg.jobs.record import versions
from pareg.training.handlers import MODEL

RECIPES: dict[str, dict[Role, list[str]]] = {
    "unet": {"frames": ["frame_registration/configs/train.yaml"]},
    "unet-paper": {
        "lines": ["line_correction/configs/train.yaml"],
        "frames": ["frame_registration/configs/train.yaml", "frame_registration/configs/train_paper.yaml"],
    },
}


def run_training(configs: Sequence[str], **overrides: Any) -> tuple[list[float], list[list[int]]]:
    """Run packaged configs. Returns the validation loss of each epoch, and each movie's test frames."""
    logging.getLogger("monai.bundle.workflows").setLevel(logging.ERROR)
    logging.getLogger("ignite").setLevel(logging.CRITICAL)
    workflow = ConfigWorkflow([str(ROOT / config) for config in configs], **overrides)
    try:
        workflow.initialize()
        workflow.run()
    except RuntimeError as error:
        raise root_cause(error) from None
    content = workflow.parser.get_parsed_content
    return content("checkpoints").losses, content("movies").test_frames


def train(
    stacks: str | PathLike[str] | Sequence[str | PathLike[str]],
    out: str | PathLike[str],
    *,
    method: str = "unet",
    model: str | PathLike[str] | None = None,
    from_scratch: bool = False,
    lines: str = "auto",
    overwrite: bool = False,
    threads: int | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Train on movie files and write the model file `out`. Returns what that file records of its training.

    `options` are the fields of `Layout` and keys of the training configs, such as `epochs`, `device` and `seed`.
    """
    if method not in RECIPES:
        raise InputError(f"only {' and '.join(RECIPES)} can be trained, not {method!r}")
    for name in ("epochs", "steps", "learning_rate"):
        if not options.get(name, 1) > 0:
            raise InputError(f"{name} must be above 0")
    use_threads(threads)
    given = [stacks] if isinstance(stacks, str | PathLike) else stacks
    # Absolute, because a config would run a name that begins with $ or @.
    files, layout = [str(Path(file).absolute()) for file in given], asdict(Layout.taken_from(options))
    work = Path(f"{out}.training").absolute()
    shared = {"stacks": files, "lines": lines, "layout": layout, "track": False, "overwrite": overwrite, **options}
    if model or from_scratch:
        shared["model"] = str(Path(model).absolute()) if model else None
    record: dict[str, Any] = {"method": method, "losses": {}, "versions": versions()}

    with staged_file(Path(out), [*map(path_of, files), path_of(model)], overwrite) as target:
        networks: dict[str, Any] = {}
        for role, configs in RECIPES[method].items():
            if role == "lines" and lines == "none":
                continue
            if networks:
                shared["line_model"] = str(work / "lines" / MODEL)
            # Keeping its last checkpoint lets a finished line network be passed over when a run resumes.
            (work / role / MODEL).unlink(missing_ok=True)
            own = {"output_dir": str(work / role), "checkpoints::keep": True}
            losses, record["test_frames"] = run_training(configs, **shared, **own)
            record["losses"][role] = [losses[0], float(np.nanmin(losses))]
            networks[role] = read_weights(work / role / MODEL, role) or {}
        write_model(target, networks, record)
    shutil.rmtree(work)
    return record
