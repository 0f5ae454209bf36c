"""Every config runs through `python -m monai.bundle run`: in this process, since importing MONAI takes seconds."""

import runpy
import sys
from itertools import count
from unittest.mock import patch

import numpy as np
import pytest

from pareg.bundles import ROOT

BUNDLES = {"lines": "line_correction", "frames": "frame_registration", "volumes": "volume_registration"}


@pytest.fixture
def run(tmp_path):
    """Runs configs, such as `frames/train`, with overrides; gives the output folder."""
    numbers = count()

    def located(config):
        bundle, _, name = str(config).partition("/")
        return str(ROOT / BUNDLES[bundle] / "configs" / f"{name}.yaml" if bundle in BUNDLES else config)

    def run(*configs, **overrides):
        quick = {} if "compare" in str(configs[0]) else {"track": "false", "device": "cpu"}
        quick |= {"report": "false"} if "inference" in str(configs[0]) else {}
        overrides = quick | {"output_dir": tmp_path / f"run{next(numbers)}"} | overrides
        flags = [text for key, value in overrides.items() for text in (f"--{key}", str(value))]
        arguments = ["monai.bundle", "run", "--config_file", str(list(map(located, configs))), *flags]
        # A logging config would replace the handlers of this process, which are pytest's.
        with patch.multiple(sys, argv=arguments, path=sys.path[:]), patch("monai.bundle.workflows.fileConfig"):
            runpy.run_module("monai.bundle", run_name="__main__")
        return overrides["output_dir"]

    return run


@pytest.fixture
def refusal(run, capsys):
    """Runs what must end with status 2 and one line; gives that line."""

    def refusal(*configs, **overrides):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            run(*configs, **overrides)
        (line,) = capsys.readouterr().err.splitlines()
        assert ending.value.code == 2, line
        return line

    return refusal


@pytest.fixture(scope="session")
def short(movie, tmp_path_factory):
    path = tmp_path_factory.mktemp("short") / "short.npy"
    np.save(path, movie.frames[:8, :96, :192])
    return path
