"""`pareg train`: the bundles' training configs, one after the other, into one model file."""

import logging
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pareg.bundles import ROOT
from pareg.bundles.keys import check_keys, read_config
from pareg.core.errors import InputError
from pareg.core.runtime import library_call
from pareg.io.formats import path_of
from pareg.io.layout import Layout
from pareg.io.result import versions
from pareg.io.staging import staged_file
from pareg.io.weights import Role, write_model
from pareg.training.evaluator import root_cause
from pareg.training.handlers import CHECKPOINT, MODEL
from pareg.training.trainer import RegistrationTrainer

RECIPES: dict[str, dict[Role, list[str]]] = {
    "unet": {"frames": ["frame_registration/configs/train.yaml"]},
    "unet-paper": {
        "lines": ["line_correction/configs/train.yaml"],
        "frames": ["frame_registration/configs/train.yaml", "frame_registration/configs/train_paper.yaml"],
    },
}
_SEEDING = threading.Lock()
"""A network draws its first weights from the generator that all threads share."""


def run_training(configs: Sequence[str], **overrides: Any) -> RegistrationTrainer:
    """Run packaged configs, and return the finished trainer.

    MONAI's `ConfigWorkflow` would change the loggers and the import path, and the configs' `initialize` the seed.
    """
    parser = read_config([ROOT / config for config in configs], overrides)
    check_keys(parser, overrides)
    parser.update({"bundle_root": ROOT / Path(configs[0]).parts[0], "validate::handlers": []})
    try:
        with _SEEDING, torch.random.fork_rng([]):
            torch.default_generator.manual_seed(parser["seed"])
            parser.get_parsed_content("network_def")
        trainer = parser.get_parsed_content("train::trainer")
    except RuntimeError as error:
        raise root_cause(error) from None
    # Ignite logs an error before it raises it.
    trainer.logger = trainer.validator.logger = logging.Logger(__name__, logging.CRITICAL)
    trainer.run()
    return trainer


def _remove(folders: Iterable[Path]) -> None:
    """Those that are empty."""
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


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
    given = [stacks] if isinstance(stacks, str | PathLike) else stacks
    # As paths, because a config would run a text that begins with $ or @, and turn its # into ::.
    files, layout = [Path(file).absolute() for file in given], asdict(Layout.taken_from(options))
    if not files:
        raise InputError("give at least one movie to train on")
    shared = {"stacks": files, "lines": lines, "layout": layout, "track": False, "overwrite": overwrite, **options}
    if model or from_scratch:
        shared["model"] = Path(model).absolute() if model else None
    work = Path(f"{out}.training").absolute()
    if work.exists() and not work.is_dir():
        raise InputError(f"{work} is a file, and checkpoints need a folder of that name; choose another output")
    # A user's own files may lie in a folder of that name too, so only these subfolders are touched.
    folders = {role: work / f"pareg-{role}" for role in RECIPES[method] if role != "lines" or lines != "none"}
    is_ours = not work.exists() or any(folder.exists() for folder in folders.values())
    record: dict[str, Any] = {"method": method, "losses": {}, "test_losses": {}, "improved": {}, "versions": versions()}

    with library_call(threads), staged_file(Path(out), [*map(path_of, files), path_of(model)], overwrite) as target:
        networks: dict[str, Any] = {}
        for role, folder in folders.items():
            if networks:
                shared["line_model"] = folders["lines"] / MODEL
            # Keeping its last checkpoint lets a finished line network be passed over when a run resumes.
            if (folder / CHECKPOINT).exists():
                (folder / MODEL).unlink(missing_ok=True)
            staging = {"output_dir": folder, "train::trainer::keep_checkpoint": True}
            trainer = run_training(RECIPES[method][role], **shared, **staging)
            losses, networks[role] = trainer.checkpoints.losses, trainer.checkpoints.best
            record["losses"][role] = [losses[0], float(np.nanmin(losses))]
            record["test_losses"][role] = tested = trainer.test_losses()
            record["improved"][role] = tested[1] < tested[0] if tested else None
            record |= {"validation_frames": trainer.frames("validation"), "test_frames": trainer.frames("test")}
        write_model(target, networks, record)
    for folder in folders.values():
        for name in (MODEL, CHECKPOINT):
            (folder / name).unlink()
    _remove([*folders.values(), *[work] * is_ours])
    return record
