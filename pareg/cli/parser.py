"""The commands and their flags. Nothing heavy is imported here, so that `--help` answers at once."""

from collections.abc import Sequence
from typing import Any

from pareg import __version__
from pareg.cli.flags import (
    INTERPOLATIONS,
    Parser,
    Setting,
    add_computing,
    add_layout,
    add_method,
    add_output,
    add_records,
)
from pareg.cli.movie_flags import add_movie_options, add_stabilize, add_train
from pareg.cli.pair_flags import add_pair_options, add_register
from pareg.cli.study_flags import add_batch, add_measure
from pareg.pipelines.registry import Kind

KINDS: dict[str, Kind] = {"register": "pairs", "stabilize": "sequences"}


def parse(arguments: Sequence[str]) -> dict[str, Any]:
    """The command, under `command`, and the arguments of its function."""
    parser = Parser(prog="pareg", description="Image registration for photoacoustic imaging.")
    parser.add_argument("--version", action="version", version=f"pareg {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> Parser:
        verb = commands.add_parser(name, help=summary, description=summary)
        if name in KINDS:
            add_method(verb, KINDS[name], arguments if list(arguments[:1]) == [name] else None)
        return verb

    demo = command("demo", "run both jobs on phantoms and show the error before and after")
    demo.add_argument("-o", "--out", help="default: pareg-demo")
    add_computing(demo)

    add_register(command("register", "align a repeated scan, 3D or 2D, with an earlier one"))

    add_stabilize(command("stabilize", "correct the scan lines and the motion of a movie"))

    apply = command("apply", "move further images, stacks, label maps or points by a saved result")
    apply.add_argument("result", metavar="OUT")
    apply.add_argument("data", metavar="INPUT")
    add_output(apply, "FILE", "the file to write")
    apply.add_argument("--interpolation", choices=INTERPOLATIONS, help="default: linear; stacks cubic; labels nearest")
    apply.add_argument(
        "--inverse", action="store_true", help="from the fixed image or stable movie back to the raw one"
    )
    add_layout(apply, movie=True)
    add_computing(apply, seed=False)

    add_train(command("train", "train or fine-tune a U-Net on your own unlabelled movies"))

    compare = command("compare", "run several methods on one input and log them to MLflow")
    compare.add_argument("inputs", metavar="FILE", nargs="+", help="FIXED MOVING, or a STACK")
    add_output(compare)
    add_records(compare, track=False)
    compare.add_argument("--methods", metavar="A,B", help="default: all but the papers' own")
    compare.add_argument(
        "--set", dest="settings", action=Setting, metavar="METHOD.NAME=VALUE", help="a method's setting"
    )
    compare.add_argument("--landmarks", nargs="+", metavar="FILE", help="to score the results")
    add_pair_options(compare)
    add_movie_options(compare)
    add_layout(compare, movie=True)
    add_computing(compare)

    ui = command("ui", "open a result's runs in the MLflow UI, on this machine only")
    ui.add_argument("result", metavar="OUT")
    ui.add_argument("--port", type=int, help="default: 5000")

    view = command("view", "open a result in napari, to look at it, draw ROIs or click landmarks")
    view.add_argument("result", metavar="OUT")

    add_measure(command("measure", "measure vessels in a result or a cohort: diameter, sO2, volume gained and lost"))

    add_batch(command("batch", "run a cohort on Dask; a rerun does only what is missing"))

    export = command("export", "write a pair's dense displacement field for ANTs, 3D Slicer or transformix")
    export.add_argument("result", metavar="OUT")
    add_output(export, "FILE", ".nii.gz for ANTs, .nrrd for Slicer, .txt for transformix")
    export.add_argument(
        "--inverse", action="store_true", help="on the moving image's voxels, pointing to the fixed one"
    )

    return vars(parser.parse_args(arguments))
