"""The flags of `measure` and `batch`."""

from pareg.cli.flags import Parser, Setting, add_computing, add_layout, add_output, add_records


def add_measure(parser: Parser) -> None:
    parser.add_argument("result", metavar="OUT", help="the folder of a result, or of a cohort")
    parser.add_argument("--rois", metavar="FILE", help="Fiji .roi or RoiSet.zip, JSON, or for scans a label map")
    parser.add_argument("--baseline", metavar="RANGE", help="a movie's frames, such as 0:10; default: the first 15%%")
    parser.add_argument(
        "--colours",
        action="append",
        nargs=4,
        metavar=("STACK", "MAP", "LOW", "HIGH"),
        help="read a colour movie as values, as in: so2 jet 0 1",
    )
    add_output(parser, "FOLDER", "default: OUT/measurements", required=False)
    add_computing(parser, seed=False)


def add_batch(parser: Parser) -> None:
    parser.add_argument(
        "manifest", metavar="MANIFEST", help="CSV or .xlsx: id,fixed,moving or id,stack or id,subject,scan"
    )
    add_output(parser)
    add_records(parser, track=False)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="of an existing cluster; default: start a local one")
    parser.add_argument("--workers", type=int, help="of the local cluster; default: as cores and memory allow")
    parser.add_argument("--method", help="default: as for register or stabilize")
    parser.add_argument("--set", dest="settings", action=Setting, metavar="NAME=VALUE", help="a setting or an option")
    add_layout(parser, movie=True)
    add_computing(parser)
