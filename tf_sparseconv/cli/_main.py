"""The command line: its arguments, and how errors are shown."""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import tensorflow as tf

from .._toolkit import printable
from ..scans._toolkit import DEFAULT_POINTS, DEFAULT_STEPS
from . import _commands, _info
from ._terminal import one_line_warnings, show_error


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {printable(message)}\n")


def _number(kind: type, accept: Callable[[Any], bool], expected: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if accept(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, but got {text!r}")

    return parse


_count = _number(int, lambda value: value > 0, "a positive integer")


def _add_model(parser: argparse.ArgumentParser, **options: Any) -> None:
    what = "a .keras file, or aerial for the model that is included"
    parser.add_argument("model", type=Path, metavar="MODEL", help=what, **options)


def _add_tile_points(parser: argparse.ArgumentParser) -> None:
    what = "the most points in memory at once; default: %(default)s"
    parser.add_argument(
        "--tile-points", type=_count, default=DEFAULT_POINTS, metavar="COUNT", help=what
    )


def _add_int8(parser: argparse.ArgumentParser) -> None:
    what = "compute in 8-bit integers, which is faster and a little less exact"
    parser.add_argument("--int8", action="store_true", help=what)


def _add_reading_options(parser: argparse.ArgumentParser) -> None:
    what = "such as foot, or metre,foot for across and up; default: what each file states"
    parser.add_argument("--unit", help=what)
    usual = "the column of codes; default: classification, class or label"
    parser.add_argument("--class-field", metavar="NAME", help=usual)


def _add_training_options(parser: argparse.ArgumentParser, steps: int) -> None:
    seed = _number(int, lambda value: 0 <= value < 2**32, "an integer from 0 to 2**32 - 1")
    parser.add_argument("--steps", type=_count, default=steps, help="default: %(default)s")
    parser.add_argument("--seed", type=seed, default=0, help="default: %(default)s")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tf-sparseconv", description="Classify LiDAR with a sparse U-Net.")
    commands = parser.add_subparsers(
        required=True, metavar="{demo,train,predict,evaluate,export,info}"
    )

    def command(run: Callable[..., None]) -> argparse.ArgumentParser:
        added = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        added.set_defaults(run=run)
        return added

    demo = command(_commands.demo)
    _add_training_options(demo, steps=80)
    demo.add_argument("--plot", type=Path, help="default: demo.png, if matplotlib is installed")

    train = command(_commands.train)
    train.add_argument("files", nargs="+", type=Path, metavar="FILE", help="scans or folders")
    train.add_argument(
        "--classes",
        nargs="+",
        metavar="NAME=CODES",
        help="such as ground=2 vegetation=5,3,4; points with other codes are not learnt from",
    )
    size = _number(float, lambda value: 0 < value < math.inf, "a positive number such as 0.5")
    train.add_argument("--voxel-size", type=size, help="in the model's unit; default: 0.5 metres")
    train.add_argument("--output", type=Path, required=True, metavar="MODEL.keras")
    train.add_argument(
        "--validate", nargs="+", type=Path, default=[], metavar="FILE", help="files to score"
    )
    train.add_argument(
        "--start-from", type=Path, metavar="MODEL", help="a model to fine-tune, or aerial"
    )
    train.add_argument(
        "--attributes",
        nargs="+",
        metavar="NAME",
        help="such as intensity rgb, or none; default: intensity return_number number_of_returns",
    )
    _add_training_options(train, DEFAULT_STEPS)
    train.add_argument(
        "--overwrite", action="store_true", help="let the output replace the --start-from model"
    )
    _add_reading_options(train)

    predict = command(_commands.predict)
    _add_model(predict)
    predict.add_argument("source", nargs="+", type=Path, metavar="INPUT", help="scans or folders")
    predict.add_argument("output", type=Path, metavar="OUTPUT", help="a folder, or one scan's copy")
    code = _number(int, lambda value: 0 <= value <= 255, "a code from 0 to 255")
    for flag, what in (
        ("--keep", "classes that are already right"),
        ("--reclassify", "classes that the model never learnt, which would otherwise be kept"),
    ):
        predict.add_argument(flag, nargs="+", type=code, default=[], metavar="CODE", help=what)
    predict.add_argument("--overwrite", action="store_true", help="replace outputs that exist")
    predict.add_argument("--confidence", action="store_true", help="add a column named confidence")
    predict.add_argument(
        "--skip-existing", action="store_true", help="leave out scans whose copy exists"
    )
    where = predict.add_mutually_exclusive_group()
    where.add_argument("--workers", type=_count, metavar="N", help="processes that share the scans")
    where.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster that shares them")
    predict.add_argument("--plot", type=Path, metavar="FILE.png", help="draw the result")
    _add_tile_points(predict)
    _add_reading_options(predict)
    _add_int8(predict)

    evaluate = command(_commands.evaluate)
    _add_model(evaluate)
    evaluate.add_argument("files", nargs="+", type=Path, metavar="FILE", help="scans or folders")
    evaluate.add_argument("--json", type=Path, metavar="FILE", help="write all scores")
    evaluate.add_argument("--plot", type=Path, metavar="FILE.png", help="draw the confusion matrix")
    _add_tile_points(evaluate)
    _add_reading_options(evaluate)
    _add_int8(evaluate)

    export = command(_commands.export)
    _add_model(export)
    export.add_argument("output", type=Path, metavar="OUTPUT", help="a new folder, or FILE.onnx")
    export.add_argument("--portable", action="store_true", help="use stock TensorFlow ops only")
    export.add_argument("--mask", action="store_true", help="add an input that leaves out points")
    _add_int8(export)

    info = command(_info.info)
    _add_model(info, nargs="?")
    info.add_argument("--check", action="store_true", help="test a convolution on each device")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and gives its exit status."""
    arguments = vars(_parser().parse_args(argv))
    try:
        with one_line_warnings():
            arguments.pop("run")(**arguments)
    except (OSError, ValueError, ImportError, MemoryError, tf.errors.OpError) as error:
        show_error(error)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
