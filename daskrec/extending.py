"""What the author of a model needs, beside `daskrec.Model` and `daskrec.register`. See docs/own-model.md."""

from daskrec.kernels.csr import Csr
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.models.base import FitOptions
from daskrec.models.fitted import Fitted
from daskrec.models.parameters import ItemTable, NamedParameters, Parameters, UserTable
from daskrec.models.settings import choice, flag, number, whole
from daskrec.ranking.dense import DenseScorer
from daskrec.ranking.scorer import Scorer, Users
from daskrec.storage.row_blocks import RowBlocks

__all__ = [
    "Csr",
    "DenseScorer",
    "FitOptions",
    "Fitted",
    "ItemTable",
    "MatrixBlock",
    "NamedParameters",
    "Parameters",
    "RowBlocks",
    "Scorer",
    "UserTable",
    "Users",
    "choice",
    "flag",
    "number",
    "whole",
]
