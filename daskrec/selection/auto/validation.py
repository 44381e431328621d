"""Walk through the validation periods: pick settings on the first, and learn and check the weights on each in turn."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.kernels.choice import Prior, most_probable
from daskrec.kernels.csr import Csr
from daskrec.kernels.events import DAY
from daskrec.kernels.habits import Clock
from daskrec.kernels.jit import Array
from daskrec.matrix import Interactions
from daskrec.models.fitted import Fitted
from daskrec.models.parameters import NamedParameters
from daskrec.ranking.scorer import Users
from daskrec.selection.auto import evidence, lessons
from daskrec.selection.auto.blend import BlendScorer, Weights, blend_scorer
from daskrec.selection.auto.calendar import Calendar
from daskrec.selection.auto.lessons import Lesson, Options
from daskrec.selection.auto.nesting import trial_fit
from daskrec.selection.auto.parts import Recipe, add_factors, add_neighbours, fit_parts, part_names, past_of
from daskrec.selection.auto.periods import Drawn, Fold, Period, askable, last_periods, sampled, some_users

LARGE = 2_000_000  # pairs. A larger log has fewer periods, and picks its settings on a sample of users.
PICKING_PAIRS = 400_000
USERS, PAIRS = 3000, 600_000  # asked in each period
FEWEST_USERS, LEAST_TRAINING = 12, 0.3  # for a period to count: users to ask, and the share of rows before it
DECAY = 0.6  # a period counts this much of the next
ITERATIONS = 6  # of ALS in a period


class _TooEarlyError(Exception):
    """The rows before a cut are not enough to train the parts on."""


@dataclass(frozen=True)
class Snapshot:
    """The parts as they were before a cut, some users as they were then, and what those users bought next."""

    fitted: Fitted
    codes: Array
    users: Users
    truth: Csr

    @classmethod
    def of(
        cls, matrix: Interactions, past: Interactions, learnt: NamedParameters, fold: Fold, codes: Array
    ) -> "Snapshot":
        fitted, recipe = trial_fit(past, learnt), Recipe(**learnt.facts["recipe"])
        truth = recipe.reader(matrix, Clock()).truth(matrix.by_user.rows(codes), codes, fold)
        if recipe.hybrid is None:
            truth = truth.where(past.item_counts[truth.indices] > 0)
        return cls(fitted, codes, fitted.users(codes), truth)

    @property
    def buyers(self) -> Array:
        return self.fitted.named.arrays["buyers"]

    def scorer(self, weights: Weights) -> BlendScorer:
        return blend_scorer(self.fitted, weights)


@dataclass
class Outcome:
    """What validation settles, and `report`, its evidence as JSON holds it. Without weights, it could not be done."""

    recipe: Recipe
    weights: Weights | None = None
    report: dict[str, Any] = field(default_factory=dict)


@dataclass
class Validator:
    """free: the names of the settings that may be picked. tables: of features."""

    matrix: Interactions
    recipe: Recipe
    clock: Clock
    free: set[str]
    tables: Any
    seed: int

    def run(self) -> Outcome:
        for folds in self._ways():
            for first in range(len(folds) - 1):  # it takes two folds: one to learn from and one to check on
                with suppress(_TooEarlyError):
                    return self._walk(folds[first:])
        return Outcome(self.recipe)

    def _walk(self, folds: list[tuple[Fold, Array]]) -> Outcome:
        timed, scores, taught = isinstance(folds[0][0], Period), evidence.Scores(), []
        with engine.stage("validate", len(folds) + 1) as progress:
            recipe = self._pick(*folds[0])
            progress.advance()
            for number, (fold, flags) in enumerate(folds):
                snapshot = self._snapshot(self.matrix, recipe, fold, flags, self.tables)
                if not number:
                    prior, weights = first_guess(snapshot.fitted, snapshot.users)
                scorer = snapshot.scorer(weights)
                if number:
                    scores.add(snapshot.fitted, scorer, snapshot.users, snapshot.truth, timed)
                taught.append(
                    Lesson.of(scorer, snapshot.users, snapshot.truth, snapshot.buyers, timed, self.seed + number)
                )
                del snapshot, scorer
                weights = lessons.learn_weights(taught, prior, weights.mixture, DECAY if timed else 1)
                progress.advance()
        weights, verdicts = scores.guarded(weights)
        calendar, length = Calendar.of(self.matrix.facts), self.clock.period * self.clock.tick
        starts = [calendar.real_time(fold.start) for fold, _ in folds if isinstance(fold, Period)]
        periods = [[start, start + length] for start in starts]
        report = {"folds": len(folds), "periods": periods, "scores": scores.rows(), "kept": verdicts}
        return Outcome(recipe, weights, report)

    def _ways(self) -> Iterator[list[tuple[Fold, Array]]]:
        """The periods, then random folds: those with enough rows, each with flags for the users who can be asked."""
        count = 2 if self.matrix.nnz > LARGE else 4
        ways: list[list[Fold]] = [[Drawn(self.seed, number) for number in range(min(count, 3))]]
        if self.matrix.facts.has_time:
            ways.insert(0, [*last_periods(self.clock, count)])
        for folds in ways:
            flags, kept = askable(self.matrix, folds, self.tables is not None and self.tables[0] is not None)
            good = np.flatnonzero((flags.sum(axis=1) >= FEWEST_USERS) & (kept >= LEAST_TRAINING))
            yield [(folds[number], flags[number]) for number in good]

    def _clock(self, fold: Fold) -> Clock:
        return replace(self.clock, now=fold.start - 1) if isinstance(fold, Period) else self.clock

    def _brief(self, recipe: Recipe) -> Recipe:
        return recipe.with_als(iterations=min(recipe.als["iterations"], ITERATIONS))

    def _snapshot(self, matrix: Interactions, recipe: Recipe, fold: Fold, flags: Array, tables: Any = None) -> Snapshot:
        past = past_of(matrix, recipe, self._clock(fold), fold)
        if not past.nnz:  # nothing was liked, or all was returned
            raise _TooEarlyError
        try:
            learnt = fit_parts(past, self._brief(recipe), self._clock(fold), tables)
        except SettingError as error:  # the features suit the whole log, but what they describe has yet to appear
            raise _TooEarlyError from error
        return Snapshot.of(matrix, past, learnt, fold, some_users(matrix.user_counts * flags, self.seed, USERS, PAIRS))

    def _changes(self, recipe: Recipe) -> Iterator[tuple[str, list[dict[str, Any]]]]:
        """Each setting, and its other values in the order in which they are tried, up to the first that is better."""
        days = self.clock.period * self.clock.tick / DAY
        yield "half_life", [{"half_life": 3 * days}]
        if self.matrix.nnz > LARGE:
            yield "regularization", [{"penalty": 0.5}]
        else:
            yield "regularization", [{"penalty": 0.5}, {"penalty": 1.6}]
            yield "alpha", [{"confidence": 3.0}, {"confidence": 1 / 3}]
            yield "factors", [{"als": recipe.als | {"factors": 128}}]
            yield "signal", [{"signal": "amount"}]
            yield "neighbours", [{"neighbours": 80}]

    def _pick(self, fold: Fold, flags: Array) -> Recipe:
        """A setting changes only if the blend then foresees the period clearly better."""
        matrix, recipe = self.matrix, replace(self.recipe, hybrid=None)
        if matrix.nnz > LARGE:
            codes = some_users(matrix.user_counts, self.seed, np.inf, PICKING_PAIRS)
            matrix = sampled(matrix, codes)
            flags = askable(matrix, [fold])[0][0]
        if flags.sum() < 5 * FEWEST_USERS or not any(name in self.free for name, _ in self._changes(recipe)):
            return self.recipe
        snapshot, clock = self._snapshot(matrix, recipe, fold, flags), self._clock(fold)
        prior, weights = first_guess(snapshot.fitted, snapshot.users)
        options = Options.new(snapshot.scorer(weights), snapshot.users, snapshot.truth, snapshot.buyers, self.seed)
        logits = lessons.logits_of(len(part_names(snapshot.fitted.named)))

        def losses(fitted: Fitted, start: Array) -> tuple[Array, Array]:
            scorer = replace(snapshot, fitted=fitted).scorer(weights)
            batches = options.choices(options.columns(scorer, scorer.shoppers(fitted.users(snapshot.codes))))
            found = most_probable(logits, [(1, batch) for batch in batches], prior, start)
            return np.concatenate([np.zeros(0), *(batch.losses(logits, found) for batch in batches)]), found

        fitted = snapshot.fitted
        best, start = losses(fitted, prior.mean)
        for name, changes in self._changes(recipe):
            for change in changes if name in self.free else ():
                other, learnt = replace(recipe, **change), fitted.named
                past = past_of(matrix, other, clock, fold) if name in ("half_life", "signal") else fitted.matrix
                facts = learnt.facts | {"recipe": asdict(other)}
                learnt = NamedParameters(dict(learnt.users), dict(learnt.items), learnt.arrays, facts)
                if name == "neighbours":
                    add_neighbours(learnt, past, other, clock)
                else:
                    add_factors(learnt, past, self._brief(other))
                found, after = losses(trial := trial_fit(past, learnt), start)
                if len(found) == len(best) and evidence.clearly_positive(best - found):
                    recipe, fitted, best, start = other, trial, found, after
                    break
        return replace(recipe, hybrid=self.recipe.hybrid)


def first_guess(fitted: Fitted, users: Users) -> tuple[Prior, Weights]:
    """The prior of the mixture, and the weights that need no validation."""
    plain = lessons.plain_weights(len(part_names(fitted.named)))
    some = users[np.arange(0, len(users), len(users) // 200 + 1)]
    prior = lessons.mixture_prior(lessons.scales_of(blend_scorer(fitted, plain), some))
    return prior, Weights(prior.mean, plain.own)
