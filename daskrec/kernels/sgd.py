"""Adagrad steps for scores that are sums over features.

A row of parameters is its factors, its bias, and the Adagrad sums of the two, zero-padded to a multiple of 16. A user
or an item is its own row plus its features' rows, weighted by x: p = Σ x v and b = Σ x w. A pair scores
b_u + b_i + p·q. In a factorization machine, each side's b also has the pairs among its rows, Σ_{f<g} x_f x_g v_f·v_g.
"""

from typing import Any, NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.hashing import mix
from daskrec.kernels.jit import Array, inline, kernel, uncounted
from daskrec.kernels.simd import LANES, ZERO, Lanes, dot, load, prefetch, store

WARP, BPR, SAMPLED_LOGISTIC, LOGISTIC, SQUARED = range(5)
BIAS, FACTOR_SUM, BIAS_SUM, EXTRA = range(4)  # columns after the factors
WINDOW = 256  # negatives come from this many items of a shuffled pool, which stay in the cache as the window slides on
AHEAD = 6  # steps between the prefetch of a pair's rows and their use
ONE = np.float32(1)
LOW = 0xFFFFFFFF  # the item's half of a key


class Tables(NamedTuple):
    """One side's parameters: own (n, width), shared (features, width), and each row's features as CSR."""

    own: Array
    shared: Array
    indptr: Array
    indices: Array
    weights: Array


class StepRule(NamedTuple):
    """One side's learning rate and L2 penalty, for its own rows and for the features' shared rows.

    A step leaves out the own rows with probability `dropout`.
    """

    rate: np.float32
    penalty: np.float32
    shared_rate: np.float32
    shared_penalty: np.float32
    dropout: np.float32


class TrainingPairs(NamedTuple):
    """keys: user << 32 | item, ascending. values: weights; for LOGISTIC, labels ±1; for SQUARED, targets.

    order: the places of the pairs to step on.
    pool: the items that may be negatives, shuffled, and then its first min(WINDOW, its length) items again.
    """

    keys: Array
    values: Array
    order: Array
    pool: Array


class PairLoss(NamedTuple):
    """The loss of a pair with the score s and the value v, where r is the score of a sampled negative.

    WARP: v · rank_weights[d] · (1 − s + r), for the first draw d with r > s − 1. Its length is the most draws.
    BPR: v log(1 + exp(r − s)). SAMPLED_LOGISTIC: v (log(1 + exp(−s)) + log(1 + exp(r))).
    LOGISTIC: log(1 + exp(−v s)). SQUARED: (s − v)².
    """

    kind: int
    rank_weights: Array
    machine: bool


@inline
def _next(state: np.uint64) -> np.uint64:
    """The next state of a linear congruential generator."""
    return state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)


@inline
def _below(state: np.uint64, bound: int) -> np.int64:
    """A draw from 0 up to `bound`, taken from the state's high bits."""
    return np.int64((state >> np.uint64(32)) * np.uint64(bound) >> np.uint64(32))


@kernel
def shuffle(values: Array, seed: int) -> None:
    """Fisher and Yates's shuffle, in place."""
    state = mix(seed)
    for t in range(len(values) - 1, 0, -1):
        state = _next(state)
        other = np.uint64(_below(state, t + 1))
        values[t], values[other] = values[other], values[t]


@kernel
def partition_pairs(pairs: Csr, locations: Array, out: tuple[Array, Array, Array]) -> None:
    """Sort a CSR block by locations[column, 0], each column's block. A key is row << 32 | locations[column, 1].

    out: the starts, which come in as zeros (blocks + 2,) and are left with where each block's entries start; the keys
        (nnz,), which ascend within a block; and the values (nnz,) in the same order.
    """
    indptr, indices, values = pairs
    starts, keys, moved = out
    for column in indices:
        starts[np.uint32(locations[np.uint32(column), 0] + 2)] += 1
    for block in range(2, len(starts)):
        starts[block] += starts[block - 1]
    for row in range(len(indptr) - 1):
        for t in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            column = np.uint32(indices[t])
            slot = np.uint32(locations[column, 0] + 1)
            place = np.uint64(starts[slot])
            keys[place] = row << 32 | locations[column, 1]
            moved[place] = values[t]
            starts[slot] += 1


@inline
def _holds(keys: Array, near: int, key: int) -> bool:
    """Whether the ascending keys hold `key`, which is close to keys[near] if they do."""
    low = near
    high = near
    reach = 2
    while low > 0 and keys[np.uint64(low)] > key:
        high = low
        low = max(low - reach, 0)
        reach *= 4
    while high < len(keys) - 1 and keys[np.uint64(high)] < key:
        low = high
        high = min(high + reach, len(keys) - 1)
        reach *= 4
    size = high - low + 1
    while size > 1:
        half = size >> 1
        low += half if keys[np.uint64(low + half)] <= key else 0
        size -= half
    return keys[np.uint64(low)] == key


@inline
def _represent(side: Tables, row: int, own: np.float32, rank: int, machine: bool, mask: Any, width: Lanes) -> Any:
    """The vector p and the bias b of one user or item. `own` is the weight of its own row, 1 or 0."""
    size = len(width) * LANES
    bias_at = np.uint64(rank + BIAS)
    vector = load(side.own, row * size, width) * mask * own
    bias = side.own[np.uint64(row), bias_at] * own
    if len(side.indices):
        for t in range(np.uint64(side.indptr[np.uint64(row)]), np.uint64(side.indptr[np.uint64(row + 1)])):
            feature = np.uint32(side.indices[t])
            x = side.weights[t]
            term = load(side.shared, np.int64(feature) * size, width) * mask * x
            bias += side.shared[feature, bias_at] * x
            if machine:
                bias += dot(vector, term)
            vector = vector + term
    return vector, bias


@inline
def _score(side: Tables, row: int, own: np.float32, query: Any, width: Lanes) -> np.float32:
    """p·q + b_i of an item. `query` is p with a 1 in the bias's column and zeros after it, so no mask is needed."""
    size = len(width) * LANES
    vector = load(side.own, row * size, width)
    if len(side.indices):
        vector = vector * own
        for t in range(np.uint64(side.indptr[np.uint64(row)]), np.uint64(side.indptr[np.uint64(row + 1)])):
            vector = vector + load(side.shared, np.int64(side.indices[t]) * size, width) * side.weights[t]
    return dot(query, vector)


@inline
def _adagrad(
    table: Array, row: int, gradient: Any, slope: np.float32, rate: np.float32, rank: int, width: Lanes
) -> None:
    """x −= rate · g / √G for one row, where G first grows by g². The bias's gradient is `slope`.

    The factors share one G, which grows by their mean squared gradient.
    """
    at = row * len(width) * LANES
    r = np.uint64(row)
    k = np.uint64(rank)
    factor_sum = table[r, k + np.uint64(FACTOR_SUM)] + dot(gradient, gradient) * (ONE / np.float32(rank))
    bias_sum = table[r, k + np.uint64(BIAS_SUM)] + slope * slope
    bias = table[r, k] - rate * slope / np.sqrt(bias_sum)
    store(table, at, load(table, at, width) - gradient * (rate / np.sqrt(factor_sum)))
    table[r, k] = bias
    table[r, k + np.uint64(FACTOR_SUM)] = factor_sum
    table[r, k + np.uint64(BIAS_SUM)] = bias_sum


@inline
def _descend(
    side: Tables,
    row: int,
    own: np.float32,
    vector: Any,
    pull: Any,
    slope: np.float32,
    step_rule: StepRule,
    rank: int,
    machine: bool,
    mask: Any,
    width: Lanes,
) -> None:
    """Step the rows of one user or item, given the loss's gradient in its p, `pull`, and in its b, `slope`.

    own: whether it has a row of its own beside those of its features. vector: its p, which like `pull` and `mask` has
    `width` lanes. machine: whether its features also interact with each other, as in a factorization machine.
    """
    size = len(width) * LANES
    inner = slope if machine else ZERO
    pull = pull + vector * inner
    if own:
        gradient = pull + load(side.own, row * size, width) * mask * (step_rule.penalty - inner)
        _adagrad(side.own, row, gradient, slope, step_rule.rate, rank, width)
    if len(side.indices):
        for t in range(np.uint64(side.indptr[np.uint64(row)]), np.uint64(side.indptr[np.uint64(row + 1)])):
            feature = np.int64(side.indices[t])
            x = side.weights[t]
            gradient = pull * x + load(side.shared, feature * size, width) * mask * (
                x * x * (step_rule.shared_penalty - inner)
            )
            _adagrad(side.shared, feature, gradient, slope * x, step_rule.shared_rate, rank, width)


@inline
def _logistic(margin: np.float32) -> tuple[np.float32, np.float32]:
    """log(1 + exp(−margin)), and the negative of its slope."""
    small = np.exp(-abs(margin))
    return np.log(ONE + small) + max(-margin, ZERO), (small if margin > 0 else ONE) / (ONE + small)


@uncounted
def train(
    pairs: TrainingPairs,
    sides: tuple[Tables, Tables],
    step_rules: tuple[StepRule, StepRule],
    pair_loss: PairLoss,
    seed: int,
    rank: int,
    masks: Array,
    width: Lanes,
) -> float:
    """One step for each pair, in place. Returns the sum of their losses, each taken before its step.

    sides, step_rules: for the users and for the items.
    masks (2, width): ones in the factors' columns, and a one in the bias's.
    """
    keys, values, order, pool = pairs
    users, items = sides
    user_rule, item_rule = step_rules
    loss, rank_weights, machine = pair_loss
    size = len(width) * LANES
    mask = load(masks, 0, width)
    bias_lane = load(masks, size, width)
    window = min(WINDOW, len(pool) // 2)
    state = mix(seed)
    cursor = 0
    total = 0.0
    for step in range(len(order)):
        if step + 2 * AHEAD < len(order):
            far = order[step + 2 * AHEAD]
            near = keys[np.uint32(order[step + AHEAD])]
            prefetch(keys, far, (0,))
            prefetch(values, far, (0,))
            prefetch(users.own, (near >> 32) * size, width)
            prefetch(items.own, (near & LOW) * size, width)
            prefetch(users.indptr, near >> 32 if len(users.indices) else 0, (0,))
        t = np.int64(order[step])
        user = keys[np.uint64(t)] >> 32
        item = keys[np.uint64(t)] & LOW
        value = values[np.uint64(t)]
        state = _next(state)
        own_user = np.float32(np.float32(state >> np.uint64(48)) >= user_rule.dropout * np.float32(65536))
        own_item = np.float32(np.float32(state >> np.uint64(32) & np.uint64(65535)) >= item_rule.dropout * 65536)
        p, user_bias = _represent(users, user, own_user, rank, machine, mask, width)
        q, item_bias = _represent(items, item, own_item, rank, machine, mask, width)
        score = dot(p, q) + item_bias
        negative = np.int64(-1)
        r = q
        negative_score = ZERO
        negative_slope = ZERO
        if loss == SQUARED:
            slope = score + user_bias - value
            total += slope * slope
        elif loss == LOGISTIC:
            cost, slope = _logistic(value * (score + user_bias))
            total += cost
            slope = -value * slope
        else:
            cursor = cursor + 1 if cursor + 1 < len(pool) - window else 0
            prefetch(items.own, pool[np.uint64(cursor + window)] * size, width)
            draw = 0
            query = p + bias_lane
            bar = score - ONE if loss == WARP else np.float32(-np.inf)
            while draw < len(rank_weights):
                state = _next(state)
                drawn = np.int64(pool[np.uint64(cursor + _below(state, window))])
                if machine:
                    r, negative_bias = _represent(items, drawn, own_item, rank, True, mask, width)
                    negative_score = dot(p, r) + negative_bias
                else:
                    negative_score = _score(items, drawn, own_item, query, width)
                if not negative_score <= bar and not _holds(keys, t, user << 32 | drawn):  # so that a NaN is noticed
                    negative = drawn
                    break
                draw += 1
            if negative < 0:
                continue
            r, _ = _represent(items, negative, own_item, rank, False, mask, width)
            if loss == WARP:
                negative_slope = value * rank_weights[np.uint64(draw)]
                total += negative_slope * (ONE + negative_score - score)
                slope = -negative_slope
            elif loss == BPR:
                cost, negative_slope = _logistic(score - negative_score)
                total += value * cost
                slope = -value * negative_slope
                negative_slope = value * negative_slope
            else:
                cost, slope = _logistic(score + user_bias)
                more, negative_slope = _logistic(-negative_score - user_bias)
                total += value * (cost + more)
                slope = -value * slope
                negative_slope = value * negative_slope
        pull = q * slope + r * negative_slope
        _descend(users, user, own_user, p, pull, slope + negative_slope, user_rule, rank, machine, mask, width)
        if item_rule.rate:
            _descend(items, item, own_item, q, p * slope, slope, item_rule, rank, machine, mask, width)
            if negative >= 0:
                pull = p * negative_slope
                _descend(items, negative, own_item, r, pull, negative_slope, item_rule, rank, machine, mask, width)
    return total


@uncounted
def compose(side: Tables, rank: int, machine: bool, out: Array, masks: Array, width: Lanes) -> None:
    """Write each row's p, and then its b, into `out`, which is as wide as the tables."""
    mask = load(masks, 0, width)
    for row in range(len(out)):
        vector, bias = _represent(side, row, ONE, rank, machine, mask, width)
        store(out, row * len(width) * LANES, vector)
        out[row, rank + BIAS] = bias
