"""The flags of `register`."""

from pareg.cli.flags import INTERPOLATIONS, Parser, add_computing, add_layout, add_output, add_records


def add_pair_options(parser: Parser) -> None:
    parser.add_argument("--fixed-mask", metavar="FILE", help="non-zero where the fixed image may be used")
    parser.add_argument(
        "--initial", nargs="+", metavar="FILE", help="a start: an ITK transform, or a few points as for --landmarks"
    )
    parser.add_argument("--moving-mask", metavar="FILE", help="the same for the moving image")
    parser.add_argument(
        "--depth-map", metavar="FILE", help="depth below the skin in the fixed image; default: estimated"
    )
    parser.add_argument(
        "--dark-vessels",
        action="store_true",
        help="vessels are darker than their surroundings; default: found for each scan",
    )


def add_register(register: Parser) -> None:
    register.add_argument("fixed", metavar="FIXED")
    register.add_argument("moving", metavar="MOVING")
    add_output(register)
    add_records(register)
    register.add_argument(
        "--landmarks", nargs="+", metavar="FILE", help="to score the result: pairs, or a file per image"
    )
    register.add_argument("--also", action="append", metavar="FILE", help="a further image or label map to move alike")
    register.add_argument("--canvas", choices=("fixed", "union"), help="union keeps all of both scans; default: fixed")
    register.add_argument("--interpolation", choices=INTERPOLATIONS, help="default: linear")
    register.add_argument(
        "--format", choices=("nii", "nii.gz", "nrrd", "mha", "tif", "mat", "npy", "h5"), help="default: nii"
    )
    add_pair_options(register)
    add_layout(register, movie=False)
    add_computing(register)
