"""What a sample of users did after a cut, as examples from which a blend learns its weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from daskrec.kernels.choice import Choices, Logits, Outcomes, Prior, linear, mixture, most_probable
from daskrec.kernels.csr import Csr
from daskrec.kernels.habits import ITEM_TRAITS, OWN_TRAITS, USER_TRAITS, VISIT_TRAITS
from daskrec.kernels.jit import Array
from daskrec.kernels.products import rows_of
from daskrec.ranking.scorer import Users
from daskrec.selection.auto.blend import BlendScorer, Shoppers, Weights

LEADERS, DRAWS, OWN_DRAWS = 45, 10, 35  # for each user: the blend's best new items, others, and their own
BATCH = 150  # users, whose options then fit in the cache
SHARPNESS, TYPICAL_SCORE = 1.5, 0.1
GATES = 1 + USER_TRAITS + len(ITEM_TRAITS)
OWN_COLUMNS = OWN_TRAITS + 1 + len(ITEM_TRAITS) + USER_TRAITS
# The own columns that a new item has too: the constant, the user's traits, and last the log of the score.
COMMON = [0, *range(OWN_TRAITS - VISIT_TRAITS, OWN_TRAITS), *range(OWN_COLUMNS - USER_TRAITS, OWN_COLUMNS), OWN_TRAITS]


def gate_of(trait: str) -> int:
    """Where an item trait stands among a part's weights."""
    return 1 + USER_TRAITS + ITEM_TRAITS.index(trait)


def logits_of(n_parts: int) -> Logits:
    return partial(mixture, n_parts)


def mixture_prior(scales: Array) -> Prior:
    """Before any evidence: parts of equal size, given their `scales`, that all lean a little to what sells now."""
    n_parts = len(scales)
    mean = np.zeros((n_parts, GATES))
    mean[:, 0] = np.log(TYPICAL_SCORE / n_parts / scales)
    mean[:, [gate_of(trait) for trait in ("days", "weeks", "months", "buyers")]] = 0.05, 0.15, 0.1, -0.3
    mean[1, gate_of("buyers")] += 0.55
    # An item trait's weight is mostly the same in all parts.
    apart = np.square([1.5] + [0.2] * USER_TRAITS + [0.1] * len(ITEM_TRAITS))
    together = np.square([0.0] * (1 + USER_TRAITS) + [0.3] * len(ITEM_TRAITS))
    covariance = np.diag(np.append(0.3**2, np.tile(apart, n_parts)))
    covariance[1:, 1:] += np.kron(np.ones((n_parts, n_parts)), np.diag(together))
    return Prior(np.append(np.log(SHARPNESS), mean), np.linalg.inv(covariance))


def untaught_own(constant: float = 3.0, amount: float = 1.0) -> Array:
    """Without evidence: a user's own items come first, the more so the more and the later they bought them."""
    weights = np.zeros(OWN_COLUMNS)
    weights[:3], weights[OWN_TRAITS] = (constant, 0.8, amount), 0.25
    return weights


def sunken_own() -> Array:
    """For a log that hardly shows a repeat: an own item scores a small fraction of what it would as a new one."""
    weights = np.zeros(OWN_COLUMNS)
    weights[0], weights[OWN_TRAITS] = -7, 1
    return weights


def plain_weights(n_parts: int) -> Weights:
    """The prior's, for parts whose scales are not known yet."""
    return Weights(mixture_prior(np.full(n_parts, TYPICAL_SCORE / n_parts)).mean, untaught_own())


def leading_terms(scorer: BlendScorer, users: Users, n: int) -> Array:
    """(users, n, parts): what each part adds to each of the best n new items, if it adds anything."""
    items = scorer.top(users, min(n, scorer.n_items), None, users.block.pairs)[0]
    terms = np.zeros((*items.shape, scorer.shop.gates.shape[1]))
    terms[items >= 0] = scorer.terms(scorer.shoppers(users), np.nonzero(items >= 0)[0], items[items >= 0])
    return np.maximum(terms, 0)


def scales_of(scorer: BlendScorer, users: Users) -> Array:
    """How large each part's best scores are."""
    best = np.sort(leading_terms(scorer, users, LEADERS), axis=1)[:, -5:]
    return np.maximum(best.sum(axis=(0, 1)) / max(best[..., 0].size, 1), 1e-3)


@dataclass(frozen=True)
class Options:
    """Pairs of a user and an item, and flags for those that were bought."""

    pairs: Csr
    chosen: Array

    @classmethod
    def of(cls, pairs: Csr, truth: Csr) -> "Options":
        return cls(pairs, truth.find(pairs.entry_rows(), pairs.indices) >= 0)

    @classmethod
    def new(cls, scorer: BlendScorer, users: Users, truth: Csr, buyers: Array, seed: int) -> "Options":
        """The blend's leaders, since only the top of a list matters, and a few other items that are drawn."""
        own, chances = users.block.pairs, np.sqrt(buyers, dtype=np.float64)
        leaders = scorer.top(users, min(LEADERS, scorer.n_items), None, own)[0]
        drawn = np.random.default_rng(seed).choice(scorer.n_items, (len(users), DRAWS), p=chances / chances.sum())
        items = np.sort(np.hstack([leaders, drawn]), axis=1)
        items[:, 1:][items[:, 1:] == items[:, :-1]] = -1
        pairs = rows_of(items, items)
        return cls.of(pairs.where(own.find(pairs.entry_rows(), pairs.indices) < 0), truth)

    def columns(self, scorer: BlendScorer, shoppers: Shoppers) -> Array:
        """As `mixture` takes them."""
        rows, items = self.pairs.entry_rows(), self.pairs.indices
        gates = shoppers.gates[rows] * scorer.shop.gates[items]
        scores = np.maximum(scorer.terms(shoppers, rows, items), 0) / np.where(gates > 0, gates, 1)
        return np.hstack([scores, shoppers.traits[rows], scorer.shop.traits[items]], dtype=np.float32)

    def choices(self, columns: Array) -> list[Choices]:
        """A user who chose n items counts √n, so that no one large order decides."""
        rows = self.pairs.entry_rows()
        chosen = self.chosen / np.sqrt(np.maximum(self.pairs.row_sums(self.chosen), 1))[rows]
        cuts = np.unique(np.append(self.pairs.indptr[::BATCH], self.pairs.nnz))
        batches = (Choices.of(rows[a:b], columns[a:b], chosen[a:b]) for a, b in pairwise(cuts.tolist()))
        return [batch for batch in batches if len(batch.starts)]


@dataclass(frozen=True)
class Scored:
    """Examples whose column `place` is the log of the blend's score, which changes with the weights."""

    columns: Array
    bought: Array
    as_new: Array  # the columns of `mixture`, for the same pairs
    place: int

    def outcomes(self, weights: Array) -> Outcomes:
        logits = logits_of(self.as_new.shape[1] - GATES)(weights, self.as_new, False)[0]
        self.columns[:, self.place] = logits / np.exp(weights[0])
        return Outcomes(self.columns, self.bought)


@dataclass(frozen=True)
class Lesson:
    """One fold's examples: which new items were chosen; and if it can show repeats, whether own and new ones were."""

    choices: list[Choices]
    own: Scored | None = None
    new: Scored | None = None

    @classmethod
    def of(cls, scorer: BlendScorer, users: Users, truth: Csr, buyers: Array, repeats: bool, seed: int) -> "Lesson":
        options, shoppers = Options.new(scorer, users, truth, buyers, seed), scorer.shoppers(users, visits=repeats)
        columns = options.columns(scorer, shoppers)
        if not repeats:
            return cls(options.choices(columns))
        # The likelier a pair is to be bought again, the likelier it is to be an example.
        pairs, appeal = users.block.pairs, (shoppers.habits.votes().values.astype(np.float64) ** 2 + 0.05) ** 1.5
        chances = OWN_DRAWS * appeal / pairs.row_sums(appeal)[pairs.entry_rows()]
        keep = np.random.default_rng(seed).random(pairs.nnz) < chances
        own = Options.of(pairs.where(keep), truth)
        traits = scorer.own_columns(shoppers, np.flatnonzero(keep), np.ones(own.pairs.nnz, np.float32))
        ones, visits = shoppers.traits[:, :1], shoppers.habits.visit_traits(scorer.shop.clock).T
        common = np.hstack([ones, visits, shoppers.traits[:, 1:], ones], dtype=np.float32)[options.pairs.entry_rows()]
        return cls(
            options.choices(columns),
            Scored(traits, own.chosen, own.columns(scorer, shoppers), OWN_TRAITS),
            Scored(common, options.chosen, columns, -1),
        )


def learn_weights(lessons: Sequence[Lesson], prior: Prior, start: Array, decay: float) -> Weights:
    """Each lesson counts `decay` times as much as the next. `start`: weights of the mixture.

    Own and new items each get a logistic model of being bought. An own item then scores what a new one would need
    in order to be as likely.
    """
    counted = [(decay**back, lesson) for back, lesson in enumerate(reversed(lessons))]
    batches = [(weight, batch) for weight, lesson in counted for batch in lesson.choices]
    weights = most_probable(logits_of((len(start) - 1) // GATES), batches, prior, start)
    if lessons[0].own is None:
        return Weights(weights, untaught_own())

    def logistic(side: str, mean: Array) -> Array:
        examples = [(weight, getattr(lesson, side).outcomes(weights)) for weight, lesson in counted]
        bought = sum(batch.bought.sum() for _, batch in examples)
        total = sum(len(batch.bought) for _, batch in examples)
        average = sum(batch.columns.sum(axis=0, dtype=np.float64) for _, batch in examples) / max(total, 1)
        mean[0] += np.log((bought + 0.5) / (total - bought + 0.5)) - np.sum(average * mean)
        return most_probable(linear, examples, Prior(mean, np.diag([0.01] + [0.3**-2] * (len(mean) - 1))), mean)

    own, new = logistic("own", untaught_own(0, 0.1)), logistic("new", np.eye(len(COMMON))[-1])
    own[COMMON[:-1]] -= new[:-1]
    return Weights(weights, own / max(new[-1], 0.5))
