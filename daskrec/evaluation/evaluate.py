"""`evaluate`: how well a model, or lists that were made elsewhere, match held-out rows."""

from collections.abc import Iterable
from typing import Any

from daskrec.errors import SettingError
from daskrec.evaluation.evaluator import EvaluationOptions, Evaluator
from daskrec.evaluation.external import AlignedLists
from daskrec.evaluation.result import Evaluation
from daskrec.evaluation.truth import Truth, as_test_data
from daskrec.ingest import Log
from daskrec.ingest.lists import as_lists
from daskrec.limits import Limits
from daskrec.matrix import Interactions, pivot
from daskrec.models.base import Model
from daskrec.models.baselines import Popular


def evaluate(
    model: Any,
    test: Any,
    n: int = 10,
    exclude_seen: bool | None = None,
    allow: Any = None,
    deny: Any = None,
    *,
    train: Log | Interactions | Model | None = None,
    candidates: Any = None,
    metrics: str | Iterable[str] | None = None,
    liked_from: float | None = None,
    cold: str = "drop",
    negatives: int | str | None = None,
    seed: int = 0,
    per_user: bool = False,
    in_sample: bool = False,
    **options: Any,
) -> Evaluation:
    """How well a fitted model's lists of n, and its ratings, match held-out data.

    model: a fitted model, or lists that were made elsewhere: a DataFrame or a file with the columns user, item, and
        rank or score, or with user, item_1, item_2 and so on; a dict of lists by user; or the result of `read_lists`.
    test: a Log, a matrix, or a source that is read with the settings of the training log.
    train: for such lists, the data from before the test: a Log, a matrix, or a model that was fitted on it. The lists
        are then judged on the same users and items as that model would be, and under the same rules.
    exclude_seen, allow, deny, options: as in `recommend`. What they keep out of a user's list does not count as a
        hit either. Seen items are kept out by default, except for a model that lists nothing else.
    candidates: rank each user's relevant items against these alone. A Log, a DataFrame of user and item, a dict of
        lists, or a file: a table of pairs, or lines of `(user,item)` followed by that user's candidates.
    metrics: of rmse, mae, ndcg, precision, recall, hit_rate, map, mrr, auc, novelty, coverage and top20_share; by
        default all that apply.
    liked_from: the lowest test rating that is relevant; by default, those above the middle of the scale are.
    cold: "drop" leaves out rows whose user or item the model does not know. "fallback" scores them as they would be
        served: an unknown user gets popular items, and an unknown item is never listed.
    negatives: how many items are drawn, by `seed`, for each user's AUC; or "all". By default all, up to 25 million
        users × items, and beyond that 2 million in all, but from 8 to 1,000 each.
    per_user: also keep each user's own metrics.
    in_sample: accept test rows that the model was trained on, which are otherwise refused as a leak.
    """
    how = EvaluationOptions(
        n=n,
        exclude_seen=None if exclude_seen is None else bool(exclude_seen),
        list_rules={"allow": allow, "deny": deny, **options},
        candidates=candidates,
        metrics=metrics,
        liked_from=liked_from,
        keep_cold=Limits(str, choices=("drop", "fallback")).checked("cold", cold) == "fallback",
        negatives=negatives,
        seed=seed,
    )
    if isinstance(model, Model):
        if train is not None:
            raise SettingError("train is for lists that were made elsewhere. A model knows its own training data.")
        lists = None
        fitted = model.fitted
    else:
        _check_train(model, train)
        how.check_for_lists()
        lists = as_lists(model)
        if isinstance(train, Log):
            lists.log(train.settings)  # checks the columns before the training log is read
        fitted = Popular().fit(_training_matrix(train)).fitted

    query = how.query(fitted)
    test = as_test_data(test, fitted.matrix.facts.settings)
    truth = Truth.of(test, fitted.matrix, how.keep_cold, query.exact_ids, in_sample)
    judged = fitted if lists is None else AlignedLists.of(lists, fitted, truth.matrix, query.exact_ids)
    return Evaluator(judged, truth, query, how).run(per_user)


def _check_train(lists: Any, train: Any) -> None:
    if train is None or isinstance(lists, Log | Interactions):
        raise SettingError(
            f"evaluate takes a fitted model first, not a {type(lists).__name__}. Open a saved one with daskrec.load. "
            "To judge lists that were made elsewhere, give a DataFrame, a file or a dict of lists, and the earlier "
            "rows as train=."
        )
    if not isinstance(train, Log | Interactions | Model):
        raise SettingError(f"train must be a Log, a matrix or a fitted model, not a {type(train).__name__}.")


def _training_matrix(train: Any) -> Interactions:
    if isinstance(train, Model):
        return train.fitted.matrix
    return pivot(train) if isinstance(train, Log) else train
