"""Bringing MLflow's copy of a comparison up to date with its folder."""

from collections.abc import Sequence
from pathlib import Path

from pareg.evaluation.tracking import input_parameters, store_of_saved
from pareg.evaluation.tracking_view import COMPARISON_TAG
from pareg.io.comparison_file import ComparisonRecord
from pareg.io.inputs import Input
from pareg.io.result_file import read_result
from pareg.jobs.variants import label

RUN_TAG = "pareg.run"


def log_comparison(out: Path, record: ComparisonRecord, sources: Sequence[Input], unregistered: str) -> str | None:
    """Log the runs that the store lacks, and move withdrawn ones to its bin. Returns the address on a server."""

    def tags(run_id: str) -> dict[str, str]:
        return {COMPARISON_TAG: record.id, RUN_TAG: run_id}

    with store_of_saved(out) as store:
        for run_id in record.withdrawn:
            for copy in store.tagged(RUN_TAG, run_id):
                store.client.delete_run(copy.info.run_id)
        logged = set()
        for copy in store.tagged(COMPARISON_TAG, record.id):
            if copy.info.status == "RUNNING":  # its logging was cut short
                store.client.delete_run(copy.info.run_id)
            else:
                logged.add(copy.data.tags.get(RUN_TAG))
        for name, run in record.runs.items():
            if run.error is None and record.id not in logged:
                store.log_unregistered(unregistered, read_result(out / name), run.began, tags(record.id))
                logged.add(record.id)
            if run.id in logged:
                continue
            if run.error is None:
                store.log_folder(out / name, name, run.began, tags(run.id))
            else:
                choices = {
                    key: label(value) if isinstance(value, dict) else value for key, value in run.choices.items()
                }
                crash = store.start(name, choices | input_parameters(sources), run.began, tags(run.id))
                crash.end("FAILED", run.ended, verdict="failed", error=run.error)
        return store.share_view(record.id)
