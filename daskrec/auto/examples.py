"""What some users did after a cut, as examples from which the blend learns its weights. These are made in tasks."""

from typing import NamedTuple

import numpy as np

from daskrec.auto.features import FeatureColumns, UserBatch
from daskrec.auto.scorer import BlendScorer
from daskrec.kernels.csr import Csr
from daskrec.kernels.jit import Array
from daskrec.kernels.products import rows_of
from daskrec.ranking.scorer import Users

# The examples of one user. Only the top of a list matters, so most are the blend's best new items.
LEADERS = 100  # with 45, NDCG on the validation periods of Online Retail was 3% lower
DRAWS = 10  # new items that are drawn at random, to stand for the rest of the catalogue
OWN_DRAWS = 35  # items that the user has already bought


class ValidationUsers(NamedTuple):
    """Some users as they were before a cut, and what they bought after it. `seed` is for draws."""

    users: Users
    truth: Csr
    seed: int


class TrainingExamples(NamedTuple):
    """Pairs of a user and an item.

    users: the row of each pair's user, ascending.
    columns: every signal, named by `signal_name`, and every feature.
    bought: a flag for each pair.
    """

    users: Array
    columns: FeatureColumns
    bought: Array

    @classmethod
    def of(cls, scorer: BlendScorer, batch: UserBatch, pairs: Csr, truth: Csr, **more: Array) -> "TrainingExamples":
        users = pairs.entry_rows()
        columns = {signal_name(*key): values for key, values in scorer.signals(batch, pairs).items()}
        columns |= batch.features.at(users) | scorer.item_features.at(pairs.indices) | more
        return cls(users, FeatureColumns.of(columns), truth.find(users, pairs.indices) >= 0)


def signal_name(component: str, signal: str) -> str:
    return f"{component}/{signal}"


class ExampleBatch(NamedTuple):
    """Examples of items that were new to their users and, if the cut was in time, of the users' own items."""

    new: TrainingExamples
    own: TrainingExamples | None = None


def candidates(scorer: BlendScorer, asked: ValidationUsers) -> Csr:
    """Each user's best new items by the blend, and a few others that are drawn, the popular ones more often.

    What was bought has no say in this, so the choice among them is a fair sample of the choice among all items.
    """
    users = asked.users
    own = users.block.pairs
    leaders, _ = scorer.top(users, min(LEADERS, scorer.n_items), None, own)
    chances = np.sqrt(scorer.buyers, dtype=np.float64)
    drawn = np.random.default_rng(asked.seed).choice(scorer.n_items, (len(users), DRAWS), p=chances / chances.sum())
    items = np.sort(np.hstack([leaders, drawn]), axis=1)
    items[:, 1:][items[:, 1:] == items[:, :-1]] = -1
    pairs = rows_of(items, items)
    return pairs.where(own.find(pairs.entry_rows(), pairs.indices) < 0)


def example_batch(scorer: BlendScorer, asked: ValidationUsers, repeats: bool, pairs: Csr | None = None) -> ExampleBatch:
    """The training examples of these users.

    repeats: the truth may hold items that a user had already bought, so those are examples too.
    pairs: the new items to use in place of `candidates`.
    """
    pairs = candidates(scorer, asked) if pairs is None else pairs
    batch = scorer.batch(asked.users, visits=repeats)
    if not repeats:
        return ExampleBatch(TrainingExamples.of(scorer, batch, pairs, asked.truth))
    visits = batch.visit_features()
    new = TrainingExamples.of(scorer, batch, pairs, asked.truth, **visits.at(pairs.entry_rows()))

    # The likelier a pair is to be bought again, the likelier it is to be an example.
    appeal = (batch.votes("steady").astype(np.float64) ** 2 + 0.05) ** 1.5
    chances = OWN_DRAWS * appeal / batch.pairs.row_sums(appeal)[batch.pairs.entry_rows()]
    drawn = np.random.default_rng(asked.seed).random(batch.pairs.nnz) < chances
    own = batch.pairs.where(drawn)
    habits = batch.pair_features(np.flatnonzero(drawn)).at(slice(None)) | visits.at(own.entry_rows())
    return ExampleBatch(new, TrainingExamples.of(scorer, batch, own, asked.truth, **habits))
