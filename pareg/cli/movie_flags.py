"""The flags of `stabilize` and `train`."""

from pareg.cli.flags import Parser, add_computing, add_layout, add_output, add_records


def add_movie_options(parser: Parser) -> None:
    parser.add_argument("--lines", choices=("auto", "columns", "rows", "none"), help="the B-scans; default: auto")
    parser.add_argument(
        "--reference", metavar="FRAME|RANGE|IMAGE", help="such as 12, 10:20 or a file; frames count from 0"
    )
    parser.add_argument("--lines-only", action="store_true", help="leave the motion from frame to frame as it is")
    parser.add_argument(
        "--reversed",
        choices=("auto", "none", "lines", "frames", "both"),
        help="whether every second B-scan or frame is stored backwards; default: auto",
    )
    parser.add_argument("--channel", type=int, help="estimate on this plane, not on the maximum over all")
    parser.add_argument(
        "--sweep", type=float, metavar="SHARE", help="linearise a sine sweep of this share of a half period"
    )


def add_stabilize(stabilize: Parser) -> None:
    stabilize.add_argument("stack", metavar="STACK")
    add_output(stabilize)
    add_records(stabilize)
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
    stabilize.add_argument(
        "--canvas", choices=("frame", "union"), help="union keeps all that the frames saw, and writes mosaic.tif"
    )
    add_movie_options(stabilize)
    add_layout(stabilize, movie=True)
    add_computing(stabilize)


def add_train(train: Parser) -> None:
    train.add_argument("stacks", metavar="STACK", nargs="+")
    add_output(train, "MODEL", "the model file; an interrupted run resumes")
    train.add_argument("--method", choices=("unet", "unet-paper"), help="default: unet")
    train.add_argument("--model", metavar="FILE", help="weights to start from; default for unet: the shipped ones")
    train.add_argument("--from-scratch", action="store_true", help="start unet from random weights")
    train.add_argument("--epochs", type=int, help="default: 20")
    train.add_argument("--steps", type=int, help="per epoch; default: 50 for unet, 319 for unet-paper")
    train.add_argument("--learning-rate", type=float, help="default: 0.0003 for unet, 0.001 for unet-paper")
    train.add_argument("--lines", choices=("auto", "columns", "rows", "none"), help="the B-scans; default: auto")
    add_layout(train, movie=True)
    add_computing(train)
