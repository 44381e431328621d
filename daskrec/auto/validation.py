"""Validate fold by fold. The first picks the settings. Each tests the weights so far, and then refits them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from daskrec import engine
from daskrec.auto import learning, stages, training
from daskrec.auto.calendar import Calendar
from daskrec.auto.components import INTEREST, POPULARITY, SlimComponent
from daskrec.auto.counting import item_sums
from daskrec.auto.effort import Effort
from daskrec.auto.history import Fold, pairs_only
from daskrec.auto.parameters import FACTORS, BlendConfig
from daskrec.auto.picking import Attempt, SettingSearch, climb
from daskrec.auto.report import Report
from daskrec.auto.rivals import Scoreboard
from daskrec.auto.sampling import Quota, sample_matrix, survey, without_unsold
from daskrec.auto.trial import Trial
from daskrec.auto.weights import Weights
from daskrec.errors import SettingError
from daskrec.kernels.habits import Clock
from daskrec.kernels.jit import Array
from daskrec.matrix import Interactions
from daskrec.models.base import FitOptions, Model
from daskrec.models.factors import FactorParameters
from daskrec.models.fitted import Fitted
from daskrec.models.item_to_item.counts import Table
from daskrec.models.parameters import Parameters, Part

PICKING_PAIRS = 300_000  # of the sample on which a large log's settings are picked
SHARING_PAIRS = 1_000_000  # above this, or if validation is brief, every second period keeps the tables of the last
PAIRS = 400_000  # the most that the histories of a fold's users may hold

FEWEST_USERS = 12  # to evaluate, for a fold to count; with fewer, a 95% interval is wider than most figures
FEWEST_PICKING_USERS = 60  # with fewer, hardly any change of a setting could be significant
LEAST_TRAINING = 0.3  # the share of the rows that a fold must leave, for its components to resemble the final ones


class _TooEarlyError(Exception):
    """The rows before a cut are not enough to train the components on."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Outcome(Parameters):
    """What validation settles. Without weights, the log was too small for it."""

    recipe: BlendConfig
    clock: Clock
    signals: list[tuple[str, str]]
    weights: Weights | None = None
    shares: dict[str, float] = field(default_factory=dict)
    report: Report = field(default_factory=Report)


@dataclass(frozen=True)
class _Reused:
    """What a fold takes over instead of training it: tables, and either its factors or vectors to start them from."""

    tables: dict[str, Table] | None = None
    factors: Part[FactorParameters] | None = None
    warm: training.Vectors = field(default_factory=list)

    @classmethod
    def after(cls, period: Trial, with_tables: bool) -> "_Reused":
        """Tables are the dearest part, and hardly change in one period."""
        return cls(period.fitted.parameters.tables if with_tables else None, warm=_vectors(period))


@dataclass
class Validator:
    """start: the settings and the signals to begin with. searches: for the settings that may be picked.

    Afterwards, `warm` holds the vectors of the last fold, for the final fit to start from.
    """

    model: Model[Any]
    matrix: Interactions
    start: Outcome
    searches: list[SettingSearch]
    features: FitOptions
    seed: int
    effort: Effort
    warm: training.Vectors | None = None

    @property
    def quota(self) -> Quota:
        return Quota(self.seed, self.effort.users, PAIRS)

    def run(self) -> Outcome:
        for folds in self._fold_sets():
            for first in range(len(folds) - 1):  # it takes two folds: one to learn from and one to check on
                with suppress(_TooEarlyError):
                    return self._walk(folds[first:])
        return self.start

    def _fold_sets(self) -> Iterator[list[tuple[Fold, Array]]]:
        """The periods, and then random folds. Each has enough rows, and comes with the users to evaluate."""
        fold_sets = [Fold.random(self.seed, self.effort.random_folds)]
        if self.matrix.facts.has_time:
            fold_sets.insert(0, Fold.last_periods(self.start.clock, self.effort.periods))
        newcomers = self.features.features[0] is not None
        for folds in fold_sets:
            surveys = survey(self.matrix, folds, self.quota, newcomers)
            yield [
                (fold, found.codes)
                for fold, found in zip(folds, surveys, strict=True)
                if len(found.codes) >= FEWEST_USERS and found.training_rows >= LEAST_TRAINING * found.rows
            ]

    def _walk(self, folds: list[tuple[Fold, Array]]) -> Outcome:
        timed = folds[0][0].start is not None
        board = Scoreboard()
        examples = []
        is_dear = timed and (self.effort.brief or self.matrix.nnz > SHARING_PAIRS)
        sharing = [is_dear and number % 2 == 1 for number in range(len(folds))]
        plans = stages.folds(sharing, self.effort, described=self.start.recipe.hybrid is not None)
        with engine.stage(stages.VALIDATE, plan=stages.validation(plans, self.effort)):
            config, reused = self._pick(*folds[0])
            signals = self.start.signals
            for number, (name, (fold, codes)) in enumerate(zip(plans, folds, strict=True)):
                with engine.stage(name, plan=plans[name]):
                    trial = self._trial(config, fold, codes, signals, reused)
                    reused = _Reused()  # its memory is free from here on
                    with engine.stage(stages.WEIGHTS):
                        if not number:
                            expected = weights = trial.even_weights()
                        trial = trial.with_parameters(weights=weights)
                        if number:
                            trial.score(board, timed)
                        examples.append(trial.example_batches(repeats=timed))
                        task = engine.task(
                            "auto-learn", learning.learn, expected, weights, timed, number > 0, *examples
                        )
                        weights, shares = engine.compute([task])[0]
                signals = weights.signals()
                if number == len(folds) - 1:
                    self.warm = _vectors(trial)
                elif timed:  # a random fold's truth is among the rows that the fold before it was trained on
                    reused = _Reused.after(trial, with_tables=sharing[number + 1])
                del trial
        report = Report(
            folds=len(folds),
            periods=[self._real_times(fold.start) for fold, _ in folds if fold.start is not None],
            scores=board.figures(),
            kept=board.winners(weights),
            skipped=[name for name in expected.gates if name not in weights.gates],
        )
        return replace(
            self.start, recipe=config, signals=weights.signals(), weights=weights, shares=shares, report=report
        )

    def _real_times(self, start: int) -> list[int]:
        start = Calendar.of(self.matrix.facts).real_time(start)
        return [start, start + self.start.clock.period * self.start.clock.tick]

    def _clock(self, fold: Fold) -> Clock:
        return self.start.clock if fold.start is None else replace(self.start.clock, now=fold.start - 1)

    def _purchases(self, config: BlendConfig, fold: Fold) -> Interactions:
        purchases = config.reading.purchases(self.matrix, self._clock(fold), fold)
        if not purchases.nnz:  # nothing was liked, or all was returned
            raise _TooEarlyError
        return purchases

    def _trial(
        self, config: BlendConfig, fold: Fold, codes: Array, signals: list[tuple[str, str]], reused: _Reused
    ) -> Trial:
        """Train on what a fold leaves."""
        clock = self._clock(fold)
        purchases = self._purchases(config, fold)
        try:
            features = training.train_features(purchases, config, self.features)
        except SettingError as error:  # the features suit the whole log, but what they describe has yet to appear
            raise _TooEarlyError from error
        tables = reused.tables
        if tables is None:
            with engine.stage(stages.TABLES):
                tables = training.train_tables(purchases, config, clock, list(dict(signals)))
        sums = item_sums(purchases, clock)
        histories = purchases.by_user.rows(codes)
        purchases = pairs_only(purchases)
        iterations = self.effort.warm_iterations if reused.warm else self.effort.cold_iterations
        factors = reused.factors or training.train_factors(purchases, config, reused.warm, iterations)
        purchases.forget_by_item()
        parameters = training.assemble(purchases, config, clock, Weights({}), factors, features, tables, sums)
        parameters = replace(parameters, weights=learning.unscaled_weights(signals, parameters.item_feature_names))
        truth = config.reading.reader(self.matrix, clock).truth(self.matrix.by_user.rows(codes), codes, fold)
        if features is None and INTEREST not in dict(signals):  # no other component reaches an item that never sold
            truth = truth.where(purchases.item_counts[truth.indices] > 0)
        return Trial(Fitted(self.model, purchases, parameters), codes, histories, truth, self.seed)

    def _pick(self, fold: Fold, codes: Array) -> tuple[BlendConfig, _Reused]:
        """Pick ALS's settings. One changes only if a small blend then predicts the fold clearly better.

        Unless that is done on a sample, the fold takes over the best factors, and the tables, which do not depend
        on what a purchase weighs.
        """
        searches = self.searches
        recipe = self.start.recipe
        picker = self
        if searches and self.effort.sampled:
            sample = without_unsold(sample_matrix(self.matrix, self.seed, PICKING_PAIRS))
            codes = survey(sample, [fold], self.quota)[0].codes
            picker = replace(self, matrix=sample, features=FitOptions())
        if not searches or len(codes) < FEWEST_PICKING_USERS:
            return recipe, _Reused()
        with engine.stage(stages.PICK, plan=stages.picking({one.name: one.cost for one in searches}, self.effort)):
            if not self.effort.sampled:
                best, tables = self._climb(fold, codes)
                return replace(best.recipe, hybrid=recipe.hybrid), _Reused(tables, best.factors)
            # As graphs between processes, the fits of a sample would mostly wait for the scheduler.
            picking = engine.piece("auto-pick", Validator._best_recipe, engine.ship(picker), fold, codes)
            return replace(engine.compute([picking])[0], hybrid=recipe.hybrid), _Reused()

    def _best_recipe(self, fold: Fold, codes: Array) -> BlendConfig:
        return self._climb(fold, codes)[0].recipe

    def _climb(self, fold: Fold, codes: Array) -> tuple[Attempt, dict[str, Table]]:
        """The small blend includes SLIM, since factors that only learn what the tables know add nothing to the lists.

        A sample of a large log is too sparse to show what SLIM would cover, so it has no tables.
        """
        config = replace(self.start.recipe, hybrid=None)
        signals = [signal for signal in self.start.signals if signal[0] in (FACTORS, POPULARITY)]
        tables = {}
        with engine.stage(stages.USUAL):
            if not self.effort.sampled:
                signals.append((SlimComponent.name, "steady"))
                tables = self._all_tables(config, fold)
            used = {name: tables[name] for name in dict(signals) if name in tables}
            trial = self._trial(config, fold, codes, signals, _Reused(used))
            expected = trial.even_weights()
            trial = trial.with_parameters(weights=expected)
            candidates = trial.candidates()
        purchases = {config.reading: trial.fitted.matrix}

        def losses(trial: Trial) -> Array:
            examples = trial.example_batches(repeats=False, candidates=candidates)
            return engine.compute([engine.task("auto-learn", learning.user_losses, expected, examples)])[0]

        def attempt(other: BlendConfig) -> Attempt:
            if other.reading not in purchases:
                purchases[other.reading] = pairs_only(self._purchases(other, fold))
            factors = training.train_factors(purchases[other.reading], other, iterations=self.effort.cold_iterations)
            return Attempt(other, factors, losses(trial.with_parameters(factors=factors)))

        return climb(Attempt(config, trial.fitted.parameters.factors, losses(trial)), self.searches, attempt), tables

    def _all_tables(self, config: BlendConfig, fold: Fold) -> dict[str, Table]:
        purchases = self._purchases(config, fold)
        with engine.stage(stages.TABLES):
            return training.train_tables(purchases, config, self._clock(fold), list(dict(self.start.signals)))


def _vectors(trial: Trial) -> training.Vectors:
    factors = trial.fitted.parameters.factors.parameters
    return [factors.user_vectors, factors.item_vectors]
