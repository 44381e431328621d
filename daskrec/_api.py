"""The public names, by the module that each is imported from when it is first used."""

from typing import TYPE_CHECKING

MODULES = {
    "daskrec.evaluation": ["Evaluation", "folds", "hold_out", "split"],
    "daskrec.evaluation.evaluate": ["evaluate"],
    "daskrec.ingest": ["Log", "read_features", "read_ids", "read_log", "read_table"],
    "daskrec.ingest.lists": ["ExternalLists", "read_lists"],
    "daskrec.ingest.movielens": ["MovieLens", "fetch_movielens"],
    "daskrec.matrix": ["Interactions", "pivot"],
    "daskrec.matrix.inspection": ["Inspection", "inspect"],
    "daskrec.models.base": ["Model"],
    "daskrec.models.baselines": ["BuyAgain", "Popular"],
    "daskrec.models.explicit_als": ["ExplicitALS"],
    "daskrec.models.hybrid": ["FactorizationMachine", "Hybrid"],
    "daskrec.models.implicit_als": ["ImplicitALS"],
    "daskrec.models.item_to_item.knn": ["ItemKNN"],
    "daskrec.models.item_to_item.models": ["EASE", "NextItem", "RP3beta", "SLIM"],
    "daskrec.models.nmf": ["NMF"],
    "daskrec.models.recommender": ["Recommender"],
    "daskrec.models.segments": ["Segments"],
    "daskrec.models.user_knn": ["UserKNN"],
    "daskrec.registry": ["load", "register"],
    "daskrec.reporting.watching": ["watch"],
    "daskrec.auto": ["Auto"],
    "daskrec.selection.compare": ["Backtest", "Comparison", "backtest", "compare"],
    "daskrec.selection.tune": ["Tuning", "tune"],
    "daskrec.session": ["cluster"],
}

# The same names, for type checkers and editors.
if TYPE_CHECKING:
    from daskrec.auto import Auto
    from daskrec.evaluation import Evaluation, folds, hold_out, split
    from daskrec.evaluation.evaluate import evaluate
    from daskrec.ingest import Log, read_features, read_ids, read_log, read_table
    from daskrec.ingest.lists import ExternalLists, read_lists
    from daskrec.ingest.movielens import MovieLens, fetch_movielens
    from daskrec.matrix import Interactions, pivot
    from daskrec.matrix.inspection import Inspection, inspect
    from daskrec.models.base import Model
    from daskrec.models.baselines import BuyAgain, Popular
    from daskrec.models.explicit_als import ExplicitALS
    from daskrec.models.hybrid import FactorizationMachine, Hybrid
    from daskrec.models.implicit_als import ImplicitALS
    from daskrec.models.item_to_item.knn import ItemKNN
    from daskrec.models.item_to_item.models import EASE, SLIM, NextItem, RP3beta
    from daskrec.models.nmf import NMF
    from daskrec.models.recommender import Recommender
    from daskrec.models.segments import Segments
    from daskrec.models.user_knn import UserKNN
    from daskrec.registry import load, register
    from daskrec.reporting.watching import watch
    from daskrec.selection.compare import Backtest, Comparison, backtest, compare
    from daskrec.selection.tune import Tuning, tune
    from daskrec.session import cluster
