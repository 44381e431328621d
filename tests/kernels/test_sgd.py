"""The SGD kernel against the losses as their papers write them, in float64."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskrec.kernels import sgd
from daskrec.kernels.csr import Csr
from daskrec.kernels.descent import Descent, ItemPartition, PairGrid, ParameterBlock
from daskrec.kernels.examples import HEAVIEST, typical
from daskrec.kernels.sgd import StepRule, Tables

LOSSES = {
    "warp": (sgd.WARP, lambda s, r, v: v * max(0, 1 - s + r)),
    "bpr": (sgd.BPR, lambda s, r, v: v * np.logaddexp(0, r - s)),
    "sampled-logistic": (sgd.SAMPLED_LOGISTIC, lambda s, r, v: v * (np.logaddexp(0, -s) + np.logaddexp(0, r))),
    "logistic": (sgd.LOGISTIC, lambda s, r, v: np.logaddexp(0, -v * s)),
    "squared": (sgd.SQUARED, lambda s, r, v: (s - v) ** 2 / 2),
}
USER_X = np.array([[0.5, 0, -0.8]])
ITEM_X = np.array([[0.7, 0.3, 0, 0], [0, 0, 0.6, 0.9]])  # the pair's item, and the only negative


def rule_of(loss, rank=5, machine=False, rate=1.0, penalty=0.0, dropout=0.0, draws=1, n_items=2):
    step_rule = StepRule(*np.float32([rate, penalty, rate, penalty, dropout]))
    return Descent(
        rank=rank, seed=0, loss=loss, machine=machine, step_rules=(step_rule, step_rule), draws=draws, n_items=n_items
    )


def sparse(dense):
    rows, columns = np.nonzero(dense)
    return Csr.from_entries(rows, columns, dense[rows, columns], dense.shape)


def table(rule, parameters, sums):
    rows = np.zeros((len(parameters), rule.width), np.float32)
    rows[:, : rule.rank + 1], rows[:, rule.rank + 1 : rule.rank + 3] = parameters, sums
    return rows


def score(parameters, item, machine, own=1):
    """Rows: the user, their 3 features, 2 items, their 4 features. Columns: the factors, then the bias."""
    x = np.concatenate([[own], USER_X[0], own * np.eye(2)[item], ITEM_X[item]])
    pairs = [(f, g) for f, g in combinations(range(10), 2) if machine or f < 4 <= g]
    return x @ parameters[:, -1] + sum(x[f] * x[g] * parameters[f, :-1] @ parameters[g, :-1] for f, g in pairs)


def one_step(rule, parameters, value, sums):
    rows = table(rule, parameters, sums)
    sides = Tables(rows[:1], rows[1:4], *sparse(USER_X)), Tables(rows[4:6], rows[6:], *sparse(ITEM_X))
    loss = rule.steps(np.int64([0]), np.float32([value]), np.int32([0]), np.int32([1]), sides, 0)
    return rows, loss


def differences(function, at):
    steps = np.eye(at.size).reshape(-1, *at.shape) * 1e-6
    return np.reshape([(function(at + step) - function(at - step)) / 2e-6 for step in steps], at.shape)


@pytest.mark.parametrize("own", [1, 0], ids=["ids", "no-ids"])
@pytest.mark.parametrize("machine", [False, True], ids=["hybrid", "fm"])
@pytest.mark.parametrize("name", LOSSES)
def test_gradients_match_finite_differences(name, machine, own):
    (code, formula), value = LOSSES[name], -1.0 if name == "logistic" else 1.5
    parameters = np.random.default_rng(1).normal(0, 0.2, (10, 6))
    rule = rule_of(code, machine=machine, rate=1e5, dropout=1 - own)

    def loss(at):
        return formula(score(at, 0, machine, own), score(at, 1, machine, own), value)

    after, reported = one_step(rule, parameters, value, sums=1e10)  # so large that a step is the gradient itself
    assert loss(parameters) > 0.1
    assert reported == pytest.approx(loss(parameters) * (2 if name == "squared" else 1), rel=1e-5)
    np.testing.assert_allclose(parameters - after[:, :6], differences(loss, parameters), atol=2e-5)


@pytest.mark.parametrize("rank", [5, 14, 15, 16])
def test_a_step_is_adagrad_with_the_penalty(rank):
    parameters = np.random.default_rng(2).normal(0, 0.2, (10, rank + 1))
    x = np.concatenate([[1], USER_X[0], [1, 0], ITEM_X[0]])

    def loss(at):
        return (score(at, 0, False) - 2) ** 2 / 2 + 0.3 / 2 * np.sum((x[:, None] * at[:, :-1]) ** 2)

    gradient = differences(loss, parameters)
    sums = 0.5 + np.c_[np.mean(gradient[:, :-1] ** 2, axis=1), gradient[:, -1] ** 2]
    expected = parameters - 0.1 * gradient / np.sqrt(np.repeat(sums, [rank, 1], axis=1))
    rule = rule_of(sgd.SQUARED, rank, rate=0.1, penalty=0.3)
    np.testing.assert_allclose(one_step(rule, parameters, 2, 0.5)[0], table(rule, expected, sums), atol=1e-5)


def losses_of_one_user(bought, biases, steps=1, draws=10):
    """The mean WARP loss of the user's pairs, with nothing learnt."""
    rule = rule_of(sgd.WARP, rate=0, draws=draws, n_items=len(biases))
    items = table(rule, np.c_[np.zeros((len(biases), 5)), biases], 1)
    sides = [Tables(rows, rows[:0], *Csr.empty(0)) for rows in (table(rule, np.zeros((1, 6)), 1), items)]
    order, pool = np.tile(np.arange(len(bought), dtype=np.int32), steps), np.arange(len(biases), dtype=np.int32)
    return rule.steps(np.int64(bought), np.ones(len(bought), np.float32), order, pool, sides, 0) / len(order)


@given(st.sets(st.integers(0, 599), min_size=1, max_size=500))
def test_what_a_user_bought_is_never_their_negative(bought):
    bought = sorted(bought)
    assert losses_of_one_user(bought, np.where(np.isin(np.arange(600), bought), 0, -2), steps=5) == 0


def test_warp_weighs_a_violation_by_how_soon_it_is_found():
    draws, share = np.arange(1, 11), 0.2
    expected = np.sum((1 - share) ** (draws - 1) * share * np.log1p(999 / draws) / np.log1p(999))
    biases = np.where(np.arange(1000) % 5 == 1, 0, -2) * (np.arange(1000) > 0)
    assert losses_of_one_user([0], biases, steps=50_000) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("machine", [False, True])
def test_composed_vectors_give_the_score_and_come_apart_again(machine):
    parameters, rule = np.random.default_rng(3).normal(0, 0.5, (10, 6)), rule_of(sgd.WARP, machine=machine)
    rows = table(rule, parameters, 1)
    (p,), q = rule.composed(rows[:1], sparse(USER_X), rows[1:4]), rule.composed(rows[4:6], sparse(ITEM_X), rows[6:])
    np.testing.assert_allclose(q[:, :5] @ p[:5] + q[:, 5] + p[5], [score(parameters, i, machine) for i in (0, 1)], 1e-5)
    np.testing.assert_allclose(rule.decomposed(q, sparse(ITEM_X), rows[6:])[:, :6], parameters[4:6], atol=1e-5)


@given(st.integers(1, 7), st.integers(0, 100))
def test_repartitioning_loses_no_pair_and_no_row(blocks, seed):
    rng = np.random.default_rng(seed)
    dense, active = rng.poisson(0.4, (9, 30)).astype(float), rng.random(30) < 0.7
    old, new = ItemPartition.drawn(active, blocks, seed), ItemPartition.drawn(active, blocks, seed + 1)
    held = [np.flatnonzero(old.locations[:, 0] == j) for j in range(blocks)]
    held = [
        ParameterBlock.of(codes, np.float32(codes[:, None]), Csr.empty(len(codes)), active[codes]) for codes in held
    ]
    cells, again, shares = PairGrid.of(sparse(dense), new), np.zeros_like(dense), []
    for j in range(blocks):
        (codes, rows), (keys, values) = new.gathered([new.rows_for(block, j) for block in held]), cells.cell(j)
        assert (rows[:, 0] == codes).all() and (np.diff(keys) > 0).all()
        again[keys >> 32, codes[keys & 0xFFFFFFFF]] += values
        shares.append(active[codes].sum())
    assert (again == dense).all() and np.ptp(shares) <= 1


def test_merging_adds_small_changes_and_averages_settled_ones():
    rule = replace(rule_of(sgd.WARP, rate=0.1))
    before = table(rule, np.zeros((4, 6)), 1)
    barely, settled = table(rule, np.ones((1, 6)), 1.0001), table(rule, np.ones((1, 6)), 1e8)
    copies = [(np.array([0, 1]), np.r_[barely, settled])] * 3 + [(np.array([2]), settled)]
    after = rule.merged([before, before], [[copy, copy] for copy in copies])[0]
    np.testing.assert_allclose(after[:, :6], np.repeat([[3], [1], [1], [0]], 6, axis=1), atol=1e-3)
    np.testing.assert_allclose(after[:, 6], [1.0003, 3e8, 1e8, 1], rtol=1e-5)


def test_one_huge_order_does_not_move_the_unit_of_weight():
    weights = np.r_[np.full(99, 2.0), 80_995]
    assert 2 < (unit := typical([weights[:40], weights[40:]])) < 2.2
    assert np.minimum(weights / unit, HEAVIEST).mean() == pytest.approx(1)
