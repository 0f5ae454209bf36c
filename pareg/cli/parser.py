"""The commands and their flags. Nothing heavy is imported here, so that `--help` answers at once."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from pareg import __version__
from pareg.core.errors import InputError
from pareg.pipelines.registry import DEFAULTS, Kind, method_class, method_names

INTERPOLATIONS = ("nearest", "linear", "cubic")
KINDS: dict[str, Kind] = {"register": "pairs", "stabilize": "sequences"}


class _Parser(argparse.ArgumentParser):
    """Flags that are not given stay out of the result, so defaults stand once, in the Python functions."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, argument_default=argparse.SUPPRESS, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


class _Setting(argparse.Action):
    """Collects `a.b=value` into nested dictionaries. The value is YAML, so `[3, 2]` is a list."""

    def __call__(
        self, parser: argparse.ArgumentParser, found: argparse.Namespace, text: Any, flag: str | None = None
    ) -> None:
        import yaml

        name, _, value = text.partition("=")
        *outer, inner = name.split(".")
        if not value or len(outer) != str(self.metavar).count("."):
            parser.error(f"{flag} takes {self.metavar}, not {text!r}")
        settings = vars(found).setdefault(self.dest, {})
        for key in outer:
            settings = settings.setdefault(key, {})
        try:
            settings[inner.replace("-", "_")] = yaml.safe_load(value)
        except yaml.YAMLError:
            parser.error(f"{flag}: cannot read the value {value!r}")


def _output(
    parser: _Parser, what: str = "OUT", help: str = "the folder for the result", *, required: bool = True
) -> None:
    parser.add_argument("-o", "--out", required=required, metavar=what, help=help)
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result")


def _records(parser: _Parser, *, track: bool = True) -> None:
    if track:
        parser.add_argument("--track", action="store_true", help="log to MLflow: MLFLOW_TRACKING_URI, or OUT/mlflow.db")
    parser.add_argument("--no-report", dest="report", action="store_false", help="skip the report and its pictures")


def _computing(parser: _Parser, *, seed: bool = True) -> None:
    group = parser.add_argument_group("computing")
    group.add_argument("--device", choices=("auto", "cpu", "cuda"), help="default: auto")
    group.add_argument("--threads", type=int, help="default: the available cores")
    if seed:
        group.add_argument("--seed", type=int, help="default: 0")


def _layout(parser: _Parser, *, movie: bool) -> None:
    group = parser.add_argument_group("what the files do not say")
    group.add_argument("--spacing", type=float, nargs="+", metavar="MM", help="voxel size: one number, or x y [z]")
    group.add_argument("--axes", help="the array's axes, from T Z C Y X, such as YXT")
    group.add_argument("--shape", type=int, nargs="+", metavar="N", help="of raw binary, slowest axis first")
    group.add_argument("--dtype", help="of raw binary, such as uint16 or '>f4'")
    if movie:
        group.add_argument("--interval", type=float, metavar="S", help="seconds between time points")
        group.add_argument("--interleaved", type=int, metavar="N", help="frames cycle through N wavelengths")


def _pair_options(parser: _Parser) -> None:
    parser.add_argument("--fixed-mask", metavar="FILE", help="non-zero where the fixed image may be used")
    parser.add_argument("--moving-mask", metavar="FILE", help="the same for the moving image")
    parser.add_argument(
        "--depth-map", metavar="FILE", help="depth below the skin in the fixed image; default: estimated"
    )
    parser.add_argument("--dark-vessels", action="store_true", help="vessels are darker than their surroundings")


def _movie_options(parser: _Parser) -> None:
    parser.add_argument("--lines", choices=("auto", "columns", "rows", "none"), help="the B-scans; default: auto")
    parser.add_argument(
        "--reference", metavar="FRAME|RANGE|IMAGE", help="such as 12, 10:20 or a file; frames count from 0"
    )
    parser.add_argument("--lines-only", action="store_true", help="leave the motion from frame to frame as it is")
    parser.add_argument("--channel", type=int, help="estimate on this plane, not on the maximum over all")
    parser.add_argument(
        "--sweep", type=float, metavar="SHARE", help="linearise a sine sweep of this share of a half period"
    )


def _method(parser: _Parser, kind: Kind, arguments: Sequence[str] | None) -> None:
    """`--method`, and if this command is the one that runs, a flag for each setting of the chosen method."""
    parser.add_argument(
        "--method", choices=method_names(kind), help=f"default: {DEFAULTS[kind]}; with --help, lists its settings"
    )
    if arguments is None:
        return
    peek = _Parser(add_help=False, prog=parser.prog)
    peek.add_argument("--method")
    name = getattr(peek.parse_known_args(arguments)[0], "method", None)
    if name is None and {"-h", "--help"} & set(arguments):
        return
    group = parser.add_argument_group(f"settings of {name or DEFAULTS[kind]}")
    for setting, field in method_class(kind, name or DEFAULTS[kind]).model_fields.items():
        flag, text = (
            "--" + setting.replace("_", "-"),
            f"{field.description} Default: {field.default}".replace("%", "%%"),
        )
        if isinstance(field.default, bool):
            group.add_argument(flag, action=argparse.BooleanOptionalAction, help=text)
        else:
            group.add_argument(flag, help=text, nargs="+" if isinstance(field.default, tuple) else None)


def parse(arguments: Sequence[str]) -> dict[str, Any]:
    """The command, under `command`, and the arguments of its function."""
    parser = _Parser(prog="pareg", description="Image registration for photoacoustic imaging.")
    parser.add_argument("--version", action="version", version=f"pareg {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> _Parser:
        own = commands.add_parser(name, help=summary, description=summary)
        if name in KINDS:
            _method(own, KINDS[name], arguments if list(arguments[:1]) == [name] else None)
        return own

    demo = command("demo", "run both jobs on phantoms and show the error before and after")
    demo.add_argument("-o", "--out", help="default: pareg-demo")
    _computing(demo)

    register = command("register", "align a repeated scan, 3D or 2D, with an earlier one")
    register.add_argument("fixed", metavar="FIXED")
    register.add_argument("moving", metavar="MOVING")
    _output(register)
    _records(register)
    register.add_argument(
        "--landmarks", nargs="+", metavar="FILE", help="to score the result: pairs, or a file per image"
    )
    register.add_argument("--interpolation", choices=INTERPOLATIONS, help="default: linear")
    register.add_argument(
        "--format", choices=("nii", "nii.gz", "nrrd", "mha", "tif", "mat", "npy", "h5"), help="default: nii"
    )
    _pair_options(register)
    _layout(register, movie=False)
    _computing(register)

    stabilize = command("stabilize", "correct the scan lines and the motion of a movie")
    stabilize.add_argument("stack", metavar="STACK")
    _output(stabilize)
    _records(stabilize)
    stabilize.add_argument(
        "--also", action="append", metavar="FILE", help="a further stack, such as sO2, to move alike"
    )
    stabilize.add_argument("--landmarks", metavar="FILE", help="to score the result")
    stabilize.add_argument(
        "--watch",
        nargs="?",
        type=float,
        const=60.0,
        metavar="S",
        help="follow a folder until nothing has come for S (60) seconds",
    )
    stabilize.add_argument("--format", choices=("tif", "mat", "npy"), help="default: tif")
    _movie_options(stabilize)
    _layout(stabilize, movie=True)
    _computing(stabilize)

    apply = command("apply", "move further images, stacks, label maps or points by a saved result")
    apply.add_argument("result", metavar="OUT")
    apply.add_argument("data", metavar="INPUT")
    _output(apply, "FILE", "the file to write")
    apply.add_argument("--interpolation", choices=INTERPOLATIONS, help="default: linear; stacks cubic; labels nearest")
    apply.add_argument(
        "--inverse", action="store_true", help="from the fixed image or stable movie back to the raw one"
    )
    _layout(apply, movie=True)
    _computing(apply, seed=False)

    train = command("train", "train or fine-tune a U-Net on your own unlabelled movies")
    train.add_argument("stacks", metavar="STACK", nargs="+")
    _output(train, "MODEL", "the model file; an interrupted run resumes")
    train.add_argument("--method", choices=("unet", "unet-paper"), help="default: unet")
    train.add_argument("--model", metavar="FILE", help="weights to start from; default for unet: the shipped ones")
    train.add_argument("--from-scratch", action="store_true", help="start unet from random weights")
    train.add_argument("--epochs", type=int, help="default: 20")
    train.add_argument("--steps", type=int, help="per epoch; default: 50 for unet, 319 for unet-paper")
    train.add_argument("--learning-rate", type=float, help="default: 0.0003 for unet, 0.001 for unet-paper")
    train.add_argument("--lines", choices=("auto", "columns", "rows", "none"), help="the B-scans; default: auto")
    _layout(train, movie=True)
    _computing(train)

    compare = command("compare", "run several methods on one input and log them to MLflow")
    compare.add_argument("inputs", metavar="FILE", nargs="+", help="FIXED MOVING, or a STACK")
    _output(compare)
    _records(compare, track=False)
    compare.add_argument("--methods", metavar="A,B", help="default: all but the papers' own")
    compare.add_argument(
        "--set", dest="settings", action=_Setting, metavar="METHOD.NAME=VALUE", help="a method's setting"
    )
    compare.add_argument("--landmarks", nargs="+", metavar="FILE", help="to score the results")
    _pair_options(compare)
    _movie_options(compare)
    _layout(compare, movie=True)
    _computing(compare)

    ui = command("ui", "open a result's runs in the MLflow UI, on this machine only")
    ui.add_argument("result", metavar="OUT")
    ui.add_argument("--port", type=int, help="default: 5000")

    measure = command("measure", "measure vessels in a result: diameter and sO2 over time, or volume gained and lost")
    measure.add_argument("result", metavar="OUT")
    measure.add_argument("--rois", metavar="FILE", help="Fiji .roi or RoiSet.zip, JSON, or for a pair a label map")
    _output(measure, "FOLDER", "default: OUT/measurements", required=False)
    _computing(measure, seed=False)

    batch = command("batch", "run a cohort on Dask; a rerun does only what is missing")
    batch.add_argument(
        "manifest", metavar="MANIFEST.csv", help="columns id,fixed,moving or id,stack or id,subject,scan"
    )
    _output(batch)
    _records(batch, track=False)
    batch.add_argument("--scheduler", metavar="ADDRESS", help="of an existing cluster; default: start a local one")
    batch.add_argument("--workers", type=int, help="of the local cluster; default: as cores and memory allow")
    batch.add_argument("--method", help="default: muvinn for pairs, spline for stacks")
    batch.add_argument("--set", dest="settings", action=_Setting, metavar="NAME=VALUE", help="a setting or an option")
    _layout(batch, movie=True)
    _computing(batch)

    export = command("export", "write a pair's dense displacement field for ANTs, 3D Slicer or transformix")
    export.add_argument("result", metavar="OUT")
    _output(export, "FILE", ".nii.gz for ANTs, .nrrd for Slicer, .txt for transformix")
    export.add_argument(
        "--inverse", action="store_true", help="on the moving image's voxels, pointing to the fixed one"
    )

    return vars(parser.parse_args(arguments))
