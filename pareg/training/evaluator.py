"""The evaluator of the inference bundles."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events
from monai.data import Dataset
from monai.engines import Evaluator
from monai.handlers import MetricsSaver
from monai.transforms import Compose
from monai.utils import ensure_tuple

from pareg.core.errors import InputError, cause
from pareg.io.result import Result
from pareg.pipelines.description import describe
from pareg.transforms.cases import LoadCased, Row, SaveResultd


def root_cause(error: Exception) -> Exception:
    """The error that MONAI has wrapped."""
    while isinstance(error.__cause__, Exception) and isinstance(error, RuntimeError):
        error = error.__cause__
    return error


def _steps(transform: Any) -> Iterator[Any]:
    if isinstance(transform, Compose):
        for inner in transform.transforms:
            yield from _steps(inner)
    elif transform is not None:
        yield transform


def _csv_label(name: str) -> str:
    """`MetricsSaver` writes names as they are, where a comma would start a column and = a formula."""
    return name if re.fullmatch(r"\w[^,]*", name) else f'"\'{name}"'


class CaseEvaluator(Evaluator):
    """One iteration loads a row of the `dataset`, runs the `estimator` on it, then `postprocessing` and `saving`.

    `state.batch` and `state.output` are lists of one row, as after MONAI's decollation. A row with an `id` that
    raises an error goes to `errors`, and no metric or handler sees it. `options` are those of MONAI's `Evaluator`.
    """

    def __init__(
        self,
        dataset: Dataset,
        estimator: Callable[[Row], Row],
        postprocessing: Callable[[Any], Any] | None = None,
        saving: SaveResultd | None = None,
        val_handlers: Sequence[Any] = (),
        **options: Any,
    ) -> None:
        val_handlers = ensure_tuple(val_handlers)
        super().__init__("cpu", range(len(dataset)), val_handlers=val_handlers, decollate=False, **options)
        self.dataset, self.estimator, self.postprocessing = dataset, estimator, postprocessing
        self.saving = saving
        self.tables = [Path(saver.save_dir, "metrics.csv") for saver in val_handlers if isinstance(saver, MetricsSaver)]
        self.results: dict[str, Result] = {}
        self.errors: dict[str, str] = {}
        """Both by id, which for a lone case is empty."""

    def _check_columns(self) -> None:
        known = ["id"]
        for step in (*_steps(self.dataset.transform), *_steps(self.postprocessing)):
            known += step.columns() if isinstance(step, LoadCased) else getattr(step, "keys", ())
        if unused := [column for row in self.dataset.data for column in row if column not in known]:
            raise InputError(f"nothing uses the column {unused[0]!r}; there are {', '.join(dict.fromkeys(known))}")

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if not len(self.dataset):
            raise InputError("there is no case to run")
        self._check_columns()
        if self.saving is not None:
            self.saving.check(self.dataset.data, self.tables)
        self.results, self.errors = {}, {}
        super().run(global_epoch)

    def _estimated(self, index: int, staging: Row) -> Row:
        data = self.estimator({**self.dataset[index], **staging})
        if earlier := [step for step in _steps(self.dataset.transform) if not isinstance(step, LoadCased)]:
            data["result"].result.recipe["loading"] = describe([{"_target_": type(s), **vars(s)} for s in earlier])
        return data

    def _finished(self, index: int) -> Row:
        with ExitStack() as folder:
            staging = {} if self.saving is None else folder.enter_context(self.saving.staged(self.dataset.data[index]))
            try:
                data = self._estimated(index, staging)
                for step in (self.postprocessing, self.saving):
                    data = data if step is None else step(data)
            except RuntimeError as error:
                raise root_cause(error) from None
        return data

    def _iteration(self, engine: Engine, index: Any) -> Any:
        row = self.dataset.data[index]
        name = str(row.get("id", ""))
        self.state.batch = [{**row, "filename_or_obj": _csv_label(name or "case")}]
        try:
            data = self._finished(index)
        except Exception as error:
            if not name:
                raise
            self.errors[name] = cause(error)
            return None
        self.results[name] = data["result"].result
        return [data]

    def _fire_event(self, event_name: Any, *arguments: Any, **keywords: Any) -> None:
        """Ignite has no public way to pass over one iteration, nor to run code around an event's handlers."""
        if event_name == Events.EPOCH_COMPLETED and self.tables:
            # `MetricsSaver` averages each case's values, and a case without landmarks has only NaN for its TRE.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Mean of empty slice", RuntimeWarning, "monai.handlers")
                super()._fire_event(event_name, *arguments, **keywords)
        elif event_name != Events.ITERATION_COMPLETED or self.state.output is not None:
            super()._fire_event(event_name, *arguments, **keywords)
