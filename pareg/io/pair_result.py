"""The result of `register`."""

from typing import Literal

from pareg.io.result import Result


class PairResult(Result):
    kind: Literal["pair"] = "pair"
