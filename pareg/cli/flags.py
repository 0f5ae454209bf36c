"""The groups of flags that several commands share."""

import argparse
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from pareg.core.errors import InputError
from pareg.pipelines.registry import DEFAULTS, Kind, method_class, method_names

INTERPOLATIONS = ("nearest", "linear", "cubic")


class Parser(argparse.ArgumentParser):
    """Flags that are not given stay out of the result, so defaults stand once, in the Python functions."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, argument_default=argparse.SUPPRESS, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def _setting_value(text: str) -> Any:
    """YAML, so `[3, 2]` is a list. But YAML would take 010 for 8, the range 10:20 for 620, and 1e-3 for text."""
    import yaml

    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    try:
        return text if re.fullmatch(r"[\d:]+", text) else yaml.safe_load(text)
    except yaml.YAMLError:
        raise InputError(f"--set: cannot read the value {text!r}") from None


class Setting(argparse.Action):
    """Collects `a.b=value` into nested dictionaries."""

    def __call__(
        self, parser: argparse.ArgumentParser, found: argparse.Namespace, text: Any, flag: str | None = None
    ) -> None:
        name, _, value = text.partition("=")
        *outer, inner = name.split(".")
        if not value or len(outer) != str(self.metavar).count("."):
            parser.error(f"{flag} takes {self.metavar}, not {text!r}")
        settings = vars(found).setdefault(self.dest, {})
        for key in outer:
            settings = settings.setdefault(key, {})
        settings[inner.replace("-", "_")] = _setting_value(value)


def add_output(
    parser: Parser, what: str = "OUT", help: str = "the folder for the result", *, required: bool = True
) -> None:
    parser.add_argument("-o", "--out", required=required, metavar=what, help=help)
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result")


def add_records(parser: Parser, *, track: bool = True) -> None:
    if track:
        parser.add_argument("--track", action="store_true", help="log to MLflow: MLFLOW_TRACKING_URI, or OUT/mlflow.db")
    parser.add_argument("--no-report", dest="report", action="store_false", help="skip the report and its pictures")


def add_computing(parser: Parser, *, seed: bool = True) -> None:
    group = parser.add_argument_group("computing")
    group.add_argument("--device", choices=("auto", "cpu", "cuda"), help="default: auto")
    group.add_argument("--threads", type=int, help="default: the available cores")
    if seed:
        group.add_argument("--seed", type=int, help="default: 0")


class NumbersOrFile(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, found: argparse.Namespace, words: Any, flag: str | None = None
    ) -> None:
        try:
            setattr(found, self.dest, tuple(map(float, words)))
        except ValueError:
            if len(words) > 1:
                parser.error(f"{flag} takes numbers or one file")
            setattr(found, self.dest, words[0])


def add_layout(parser: Parser, *, movie: bool) -> None:
    group = parser.add_argument_group("what the files do not say")
    group.add_argument("--spacing", type=float, nargs="+", metavar="MM", help="voxel size: one number, or x y [z]")
    group.add_argument("--axes", help="the array's axes, from T Z C Y X, such as YXT")
    group.add_argument("--shape", type=int, nargs="+", metavar="N", help="of raw binary, slowest axis first")
    group.add_argument("--dtype", help="of raw binary, such as uint16 or '>f4'")
    group.add_argument("--header", type=int, metavar="BYTES", help="of raw binary: what to skip before the values")
    group.add_argument("--close-gaps", action="store_true", help="a folder's files follow on where their numbers skip")
    if movie:
        group.add_argument("--interval", type=float, metavar="S", help="seconds between time points")
        group.add_argument("--interleaved", type=int, metavar="N", help="frames cycle through N wavelengths")
        group.add_argument("--interleaved-along", choices=("X", "Y"), help="pulses or lines cycle through wavelengths")
    group.add_argument("--wavelengths", type=float, nargs="+", metavar="NM", help="of the channels; gives sO2")
    group.add_argument(
        "--energies", action=NumbersOrFile, nargs="+", metavar="E", help="by wavelength, or a file of them by pulse"
    )
    group.add_argument("--extinction", metavar="FILE", help="a table nm,hbo2,hb in place of pareg's")
    group.add_argument("--signal", choices=("auto", "rf", "amplitude"), help="what runs along Z; default: auto")


def add_method(parser: Parser, kind: Kind, arguments: Sequence[str] | None) -> None:
    """`--method`, and if this command is the one that runs, a flag for each setting of the chosen method."""
    parser.add_argument(
        "--method", choices=method_names(kind), help=f"default: {DEFAULTS[kind]}; with --help, lists its settings"
    )
    if arguments is None:
        return
    peek = Parser(add_help=False, prog=parser.prog)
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
