"""The public names."""

from daskrec.evaluation import Evaluation, evaluate, folds, hold_out, split
from daskrec.ingest import Log, read_features, read_ids, read_log, read_table
from daskrec.ingest.movielens import MovieLens, fetch_movielens
from daskrec.matrix import Interactions, pivot
from daskrec.matrix.inspection import Inspection, inspect
from daskrec.models.base import Model
from daskrec.models.baselines import BuyAgain, Popular
from daskrec.models.explicit_als import ExplicitALS
from daskrec.models.hybrid import FactorizationMachine, Hybrid
from daskrec.models.implicit_als import ImplicitALS
from daskrec.models.knn import ItemKNN, UserKNN
from daskrec.models.nmf import NMF
from daskrec.registry import load
from daskrec.reporting import compiling, notebook
from daskrec.reporting.watching import watch
from daskrec.selection.auto import Auto
from daskrec.selection.compare import Comparison, compare
from daskrec.selection.tune import Tuning, tune
from daskrec.session import cluster

__all__ = [
    "NMF",
    "Auto",
    "BuyAgain",
    "Comparison",
    "Evaluation",
    "ExplicitALS",
    "FactorizationMachine",
    "Hybrid",
    "ImplicitALS",
    "Inspection",
    "Interactions",
    "ItemKNN",
    "Log",
    "Model",
    "MovieLens",
    "Popular",
    "Tuning",
    "UserKNN",
    "cluster",
    "compare",
    "evaluate",
    "fetch_movielens",
    "folds",
    "hold_out",
    "inspect",
    "load",
    "pivot",
    "read_features",
    "read_ids",
    "read_log",
    "read_table",
    "split",
    "tune",
    "watch",
]

compiling.listen()
notebook.listen()
