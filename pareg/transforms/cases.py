"""The steps of an inference bundle around its estimator: loading a case, moving its further images, and saving.

They work on one row of a datalist. Loading adds its `case`, and the estimator its `result`.
"""

import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform

from pareg.core.errors import InputError, cause
from pareg.core.image import Image
from pareg.io.formats import path_of, suffix
from pareg.io.inputs import Input
from pareg.io.layout import Layout
from pareg.io.result_file import METRICS
from pareg.jobs.movie_case import MovieCase
from pareg.jobs.outcome import delivery
from pareg.jobs.pair_case import PairCase
from pareg.jobs.pair_outputs import also_stem, output_for

Row = Mapping[Hashable, Any]


def taken_by(function: Callable[..., Any], options: Mapping[Any, Any]) -> dict[str, Any]:
    """Those of the options for which the function has a parameter."""
    return {name: options[name] for name in inspect.signature(function).parameters if name in options}


def as_items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def files_of(row: Row) -> list[Path]:
    values = [item for key, value in row.items() if key != "id" for item in as_items(value)]
    return [path for value in values if (path := path_of(value))]


def meta_tensor_of(image: Image) -> MetaTensor:
    """As `LoadImage` would read it: float32, channel first, then x, y[, z], with a RAS affine."""
    ndim, affine = image.grid.ndim, np.eye(4)
    affine[np.ix_(range(ndim), [*range(ndim - 1, -1, -1), 3])] = image.grid.affine[:ndim]
    affine[:2] *= -1
    values = np.moveaxis(np.require(image.channels, np.float32, "W").T, -1, 0)
    return MetaTensor(torch.from_numpy(values), torch.from_numpy(affine))


class LoadCased(Transform):
    """Reads a row's files into its `case`, as the verb does. Of the verb's `options` it takes those about reading.

    An earlier transform may have turned a file into a MetaTensor already.
    """

    read: ClassVar[Callable[..., Any]]

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self.options = dict(options or {})

    @classmethod
    def columns(cls) -> list[str]:
        return [name for name in inspect.signature(cls.read).parameters if name != "layout"]

    @classmethod
    def option_names(cls) -> list[str]:
        return [*cls.columns(), *(field.name for field in fields(Layout))]

    def __call__(self, data: Row) -> dict[Hashable, Any]:
        read, options = type(self).read, dict(self.options)
        layout = Layout.taken_from(options)
        return {**data, "case": read(**taken_by(read, {**options, **data}), layout=layout)}


class LoadPaird(LoadCased):
    read = PairCase.read


class LoadMovied(LoadCased):
    read = MovieCase.read


class ApplyResultd(MapTransform):
    """Moves a pair's further images, label maps and channels under `keys`, and adds them to its `result`.

    Each key holds a file, a MetaTensor or a list of these, and then MetaTensors on the fixed grid.
    """

    def _moved(self, result: Any, item: Any, key: str) -> MetaTensor:
        image = result.apply(item, device=result.result.settings["device"])
        source, ending = Input.of("also", item, kind=image.kind), suffix(Path(result.result.outputs[0].name))
        taken = {name.removesuffix(ending).lower() for name in result.images}
        output, _ = output_for("also", also_stem(source, taken, key), ending[1:], image)
        result.images[output.name] = image
        result.result.outputs.append(output)
        result.result.inputs.append(source)
        return meta_tensor_of(image)

    def __call__(self, data: Row) -> dict[Hashable, Any]:
        changed = dict(data)
        for key in self.key_iterator(data):
            moved = [self._moved(data["result"], item, str(key)) for item in as_items(data[key])]
            changed[key] = moved if isinstance(data[key], list | tuple) else moved[0]
        return changed


class LoadFramesd(Transform):
    """Reads a corrected movie whole into `key`, with its frames as channels, for MONAI's transforms and metrics."""

    def __init__(self, key: str = "pred") -> None:
        self.key = key

    def __call__(self, data: Row) -> dict[Hashable, Any]:
        outcome, grid = data["result"], data["case"].stacks[0].grid
        stack = outcome.stack(outcome.result.outputs_as("registered")[0])
        return {**data, self.key: meta_tensor_of(Image(stack.read(0, len(stack)).reshape(-1, *grid.shape), grid))}


class SaveResultd(Transform):
    """Writes the folder that the verb writes: `output_dir`, or `output_dir/ID` for a row with an `id`.

    With `track`, each case is a run in `output_dir`'s MLflow database. In a `CaseEvaluator` the folder is staged
    before the work, so that a movie streams into it, and it appears once all steps have succeeded.
    """

    def __init__(self, output_dir: Any, report: bool = True, track: bool = False, overwrite: bool = False) -> None:
        self.output_dir, self.report, self.track, self.overwrite = Path(str(output_dir)), report, track, overwrite

    def folder_of(self, row: Row) -> Path:
        return self.output_dir / str(row.get("id", ""))

    def check(self, rows: Sequence[Row], tables: Sequence[Path] = ()) -> None:
        """Refuse before any work what would replace earlier results or `tables`, or one case's with another's."""
        if self.track:
            from pareg.evaluation.tracking_database import check_given_uri

            check_given_uri()
        folders = list(map(self.folder_of, rows))
        if len(set(folders)) < len(folders):
            raise InputError("each of several cases needs an id of its own")
        earlier = [*(folder / METRICS for folder in folders), *tables]
        if not self.overwrite and (found := [path for path in earlier if path.exists()]):
            raise InputError(f"{found[0]} exists; give --overwrite true to replace it, or choose another output")

    @contextmanager
    def staged(self, row: Row) -> Iterator[Row]:
        """Gives further entries for the row: the `delivery` to which its result goes."""
        out = self.folder_of(row)
        try:
            with delivery(out, [], files_of(row), report=self.report, track=False, overwrite=self.overwrite) as to:
                yield {"delivery": to}
        except Exception as error:
            if self.track and "id" in row:
                from pareg.evaluation.tracking import Store

                Store(self.output_dir).start(str(row["id"]), {}).end("FAILED", error=cause(error))
            raise
        if self.track:
            from pareg.evaluation.tracking import store_of_saved

            with store_of_saved(self.output_dir) as store:
                store.log_folder(out, row.get("id"))

    def __call__(self, data: Row) -> dict[Hashable, Any]:
        if "delivery" not in data:
            with self.staged(data) as staging:
                self({**data, **staging})
            return dict(data)
        to, outcome = data["delivery"], data["result"]
        if outcome.folder != to.folder:
            outcome.write(to.folder)
        to.outcome = outcome
        return dict(data)
