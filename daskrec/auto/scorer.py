"""Score by a blend of components.

An item that is new to a user scores Σ a(user) · b(item) · s(user, item) over the signals s of all components. The gates
a and b are exponentials of weighted features. So a folds into the user's vector or votes and b into the item's vector
or the table, which leaves one dense product and one sparse one, and the top-N stays exact.

An item of the user's own scores by a second model, which sees that sum and how they have bought the item.
"""

from collections.abc import Iterator
from copy import copy
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from daskrec.auto.components import COMPONENTS, POPULARITY, DenseComponent, SparseComponent
from daskrec.auto.features import CONSTANT, LOG_SCORE, USER_FEATURES, UserBatch
from daskrec.auto.index import BlendIndex
from daskrec.auto.parameters import BlendParameters, reader_of
from daskrec.auto.weights import Weights
from daskrec.kernels.csr import Csr, balanced, group, side_by_side, union
from daskrec.kernels.habits import Habits
from daskrec.kernels.jit import Array, plain
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.simd import aligned, padded
from daskrec.kernels.top import new_heaps, offer, read_heaps
from daskrec.models.fitted import Fitted
from daskrec.ranking.scorer import Scorer, Users

REACH = 14  # no gate's exponent goes beyond this, so that products of gates and scores stay well within float32
CHUNK_PAIRS = 100_000  # of the users who are scored at once, whose counts then stay in the cache
LEAST_SCORE = np.float32(1e-15)


class GatedUsers(NamedTuple):
    """A batch of users, with all their gates folded into one vector and one row of votes each."""

    batch: UserBatch
    gates: dict[str, Array]  # by component, (signals, users)
    vectors: Array
    votes: Csr


class BlendScorer(Scorer):
    """The dense components lie side by side in the index's vectors, and the sparse ones' tables below each other."""

    def __init__(self, fitted: Fitted[BlendParameters], weights: Weights) -> None:
        parameters = fitted.parameters
        self.weights = weights
        self.n_items = fitted.matrix.shape[1]
        self.buyers = parameters.buyers
        self.clock = parameters.clock
        self.typical_length = parameters.typical_length
        self.reader = reader_of(fitted)
        self.item_features = parameters.item_features
        self.item_repeat_logs = self.item_features.weighted(weights.repeats)
        self.item_gates = {
            name: _exp(self.item_features.weighted(gate.features)) for name, gate in weights.gates.items()
        }
        self.user_weights = np.array(
            [
                [constant, *(gate.features.get(name, 0.0) for name in USER_FEATURES)]
                for gate in weights.gates.values()
                for constant in gate.signals.values()
            ],
            np.float32,
        )
        components = [COMPONENTS[name](fitted) for name in weights.gates]
        self.dense = [component for component in components if isinstance(component, DenseComponent)]
        self.sparse = [component for component in components if isinstance(component, SparseComponent)]
        self.columns: dict[str, slice] = {}
        self.index = self._index(fitted)
        self.list_index = self.index
        self.item_weights: Array | None = None

    def scaled(self, weights: Array) -> "BlendScorer":
        """An own item's score depends on its plain score as a new one, so only lists use the weighted index."""
        scaled = copy(self)
        scaled.list_index = self.index.scaled(weights)
        scaled.item_weights = weights
        return scaled

    def _index(self, fitted: Fitted[BlendParameters]) -> BlendIndex:
        parts = {component.name: component.item_vectors(fitted) for component in self.dense}
        rank = sum(part.shape[1] for part in parts.values())
        vectors = aligned(self.n_items, padded(max(rank, 1)))
        vectors[:, rank:] = 0
        start = 0
        for name, part in parts.items():
            self.columns[name] = slice(start, start + part.shape[1])
            np.multiply(part, self.item_gates[name][:, None], out=vectors[:, self.columns[name]])
            start += part.shape[1]
        tables = {component: component.table(fitted) for component in self.sparse}

        def gated() -> Iterator[Csr]:
            for component, table in tables.items():
                for block in table:
                    cells = block.pairs
                    values = cells.values if component.power == 1 else cells.values**component.power
                    yield cells.with_values(values * self.item_gates[component.name].take(cells.indices))
            yield Csr.empty(0 if tables else 1)

        nnz = sum(block.pairs.nnz for table in tables.values() for block in table)
        return BlendIndex.of(vectors, rank, gated(), nnz)

    # Preparing users

    def batch(self, users: Users, visits: bool = False) -> UserBatch:
        """Count the users' habits. `visits`: also count their visits, which the scores of their own items need."""
        return self._batch(users, self.reader.unweighted(users.block), visits)

    def _batch(self, users: Users, purchases: MatrixBlock, visits: bool) -> UserBatch:
        habits = Habits.of(purchases, self.clock, visits)
        return UserBatch(users, habits, self.clock, self.typical_length, self.item_features)

    def user_gates(self, batch: UserBatch) -> dict[str, Array]:
        """The gate a(user) of each signal, by component, as (signals, users)."""
        gates = _exp(self.user_weights[:, :1] + self.user_weights[:, 1:] @ batch.features.values)
        by_component = {}
        start = 0
        for name, gate in self.weights.gates.items():
            by_component[name] = gates[start : start + len(gate.signals)]
            start += len(gate.signals)
        return by_component

    def query(self, batch: UserBatch) -> GatedUsers:
        gates = self.user_gates(batch)
        vectors = self._no_vectors(len(batch))
        for dense in self.dense:
            for signal, gate in zip(self.weights.gates[dense.name].signals, gates[dense.name], strict=True):
                vectors[:, self.columns[dense.name]] += dense.user_vectors(batch, signal) * gate[:, None]
        votes = [self.gated_votes(batch, gates, number) for number in range(len(self.sparse))]
        return GatedUsers(batch, gates, vectors, side_by_side(votes or [Csr.empty(len(batch))]))

    def _no_vectors(self, n_users: int) -> Array:
        return np.zeros((n_users, self.index.vectors.open().shape[1]), np.float32)

    def _votes(self, batch: UserBatch, number: int) -> Csr:
        """The votes for sparse component `number`, as rows of the index's table, with a value for each signal."""
        component = self.sparse[number]
        votes = component.votes(batch, list(self.weights.gates[component.name].signals))
        return votes._replace(indices=votes.indices + np.int32(number * self.n_items))

    def gated_votes(self, batch: UserBatch, gates: dict[str, Array], number: int) -> Csr:
        """The votes for sparse component `number`, summed over its signals, each times its gate."""
        votes = self._votes(batch, number)
        each = gates[self.sparse[number].name].repeat(votes.counts(), axis=1)
        each *= votes.values.T
        values = each.sum(axis=0)
        return votes.with_values(values).where(values != 0)

    # Scoring

    def signals(self, batch: UserBatch, pairs: Csr) -> dict[tuple[str, str], Array]:
        """The score of these pairs by each signal of each component, without the gates."""
        gated = {}
        for dense in self.dense:
            for signal in self.weights.gates[dense.name].signals:
                vectors = self._no_vectors(len(batch))
                vectors[:, self.columns[dense.name]] = dense.user_vectors(batch, signal)
                gated[dense.name, signal] = self.index.products(vectors, pairs)
        for number, sparse in enumerate(self.sparse):
            cells = self.index.cells(self._votes(batch, number), pairs)
            for signal, values in zip(self.weights.gates[sparse.name].signals, cells.T, strict=True):
                gated[sparse.name, signal] = values
        return {key: values / self.item_gates[key[0]][pairs.indices] for key, values in gated.items()}

    def own_scores(self, query: GatedUsers, own: Array, as_new: Array | None = None) -> Array:
        """The scores of the users' own pairs that have the flag `own`. `as_new`: their scores by the components."""
        batch = query.batch
        weights = self.weights.repeats
        pairs = batch.pairs.where(own)
        rows = pairs.entry_rows()
        items = pairs.indices
        if as_new is None:
            as_new = self.index.scores(query.vectors, query.votes, pairs)
        floor = np.zeros(1, np.float32)
        if POPULARITY in query.gates:
            floor = query.gates[POPULARITY][0, rows] * self.item_gates[POPULARITY][items]
        user_logs = batch.features.weighted(weights) + batch.visit_features().weighted(weights)
        logs = batch.pair_features(np.flatnonzero(own)).weighted(weights)
        logs += user_logs[rows] + self.item_repeat_logs[items] + np.float32(weights[CONSTANT])
        logs += np.float32(weights[LOG_SCORE]) * log_scores(as_new, floor)
        return np.exp(logs.clip(-40, 40))

    def pairs(self, users: Users, rows: Array, items: Array) -> Array:
        indptr, order = group(plain(rows, np.int32), len(users))
        wanted = Csr(indptr, plain(items, np.int32)[order], np.empty(len(order), np.float32))
        scores = np.empty(len(order), np.float32)
        for start, stop in _chunks(users):
            if indptr[start] < indptr[stop]:
                scores[order[indptr[start] : indptr[stop]]] = self._scores(users[start:stop], wanted.span(start, stop))
        return scores

    def _scores(self, users: Users, wanted: Csr) -> Array:
        purchases = self.reader.unweighted(users.block)
        entries = purchases.pairs.find(wanted.entry_rows(), wanted.indices)
        places = np.flatnonzero(entries >= 0)
        query = self.query(self._batch(users, purchases, visits=len(places) > 0))
        scores = self.index.scores(query.vectors, query.votes, wanted)
        if len(places):
            distinct, first, inverse = np.unique(entries[places], return_index=True, return_inverse=True)
            own = np.zeros(query.batch.pairs.nnz, bool)
            own[distinct] = True
            scores[places] = self.own_scores(query, own, scores[places[first]])[inverse]
        return scores

    def top(self, users: Users, n: int, allowed: Array | None, excluded: Csr) -> tuple[Array, Array]:
        heaps = new_heaps(len(users), n)
        for start, stop in _chunks(users):
            some = users if stop - start == len(users) else users[start:stop]
            self._offer(heaps[start:stop], some, allowed, excluded.span(start, stop))
        return read_heaps(heaps)

    def _offer(self, heaps: Array, users: Users, allowed: Array | None, excluded: Csr) -> None:
        purchases = self.reader.unweighted(users.block)
        bought = purchases.pairs
        own = excluded.find(bought.entry_rows(), bought.indices) < 0
        if allowed is not None:
            own &= allowed[bought.indices]
        repeats = bool(own.any())
        query = self.query(self._batch(users, purchases, visits=repeats))
        if repeats:
            scored = bought.where(own).with_values(self.own_scores(query, own))
            if self.item_weights is not None:
                scored = scored.with_values(scored.values * self.item_weights[scored.indices])
            offer(heaps, scored, np.ones(self.n_items, bool), excluded)
            excluded = union([excluded, bought], self.n_items)
        self.list_index.offer(heaps, query.vectors, query.votes, allowed, excluded)


def log_scores(scores: Array, popularity: Array) -> Array:
    """The feature LOG_SCORE. A score may be negative, so it counts as at least what popularity adds to it."""
    return np.log(np.maximum(scores, np.maximum(popularity, LEAST_SCORE)))


def _exp(exponents: Array) -> Array:
    return np.exp(exponents.clip(-REACH, REACH))


def _chunks(users: Users) -> list[tuple[int, int]]:
    """Ranges of users with about CHUNK_PAIRS pairs each."""
    costs = users.block.pairs.counts() + 8
    parts = int(costs.sum()) // CHUNK_PAIRS + 1
    if parts == 1:
        return [(0, len(users))] if len(users) else []
    return list(pairwise(balanced(costs, parts).tolist()))
