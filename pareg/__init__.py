"""Image registration for photoacoustic imaging. The verbs load their libraries when first used."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# MLflow reports usage to its makers unless told not to, and MONAI imports it.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

if TYPE_CHECKING:
    from pareg.bundles.train import train as train
    from pareg.core.deformation import Deformation as Deformation
    from pareg.core.errors import InputError as InputError
    from pareg.core.grid import Grid as Grid
    from pareg.core.image import Image as Image
    from pareg.jobs.apply import apply as apply
    from pareg.jobs.batch import batch as batch
    from pareg.jobs.compare import compare as compare
    from pareg.jobs.export import export as export
    from pareg.jobs.load import load as load
    from pareg.jobs.measure import measure as measure
    from pareg.jobs.register import register as register
    from pareg.jobs.stabilize import stabilize as stabilize
    from pareg.jobs.watch import watch as watch
    from pareg.pipelines.sequences.stabilizer import Stabilizer as Stabilizer
    from pareg.viewer.window import view as view

__version__ = "0.2.0"
_HOMES = {
    "Deformation": "core.deformation",
    "Grid": "core.grid",
    "Image": "core.image",
    "InputError": "core.errors",
    "Stabilizer": "pipelines.sequences.stabilizer",
    **{
        verb: f"jobs.{verb}"
        for verb in (
            "apply",
            "batch",
            "compare",
            "demo",
            "export",
            "load",
            "measure",
            "register",
            "stabilize",
            "ui",
            "watch",
        )
    },
    "train": "bundles.train",
    "view": "viewer.window",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pareg' has no attribute {name!r}")
    return getattr(import_module(f"pareg.{_HOMES[name]}"), name)
