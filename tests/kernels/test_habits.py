"""Habits against pandas, and the fits of a blend against a general optimiser."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import log_expit, log_softmax

import daskrec
from daskrec.kernels import habits
from daskrec.kernels.choice import Choices, Likelihood, Mixture, Outcomes, Prior, linear, most_probable
from daskrec.kernels.habits import Clock, Habits
from daskrec.kernels.matrix_block import MatrixBlock
from tests.kernels.dense import SEEDS, csr_of, sparse_rows
from tests.samples import log_of, shop


@given(seed=st.integers(0, 1000))
def test_habits_and_baskets_are_what_the_rows_say(seed):
    rows = shop(400, 6, 12, seed)
    matrix = daskrec.pivot(log_of(rows))
    block, clock = matrix.by_user.whole(), Clock(matrix.facts.last_time, period=10)
    found = Habits.of(block, clock, visits=True)

    rows["age"] = (rows["time"].max().normalize() - rows["time"].dt.normalize()).dt.days
    net = rows.groupby(["user", "item"])["value"].sum()
    bought = rows[rows["value"] > 0].drop_duplicates(["user", "item", "age"]).copy()
    bought["since"] = bought.groupby("user")["age"].rank("dense") - 1
    np.testing.assert_array_equal(found.visits[0], bought.groupby("user")["age"].nunique())
    faded = bought.groupby("user")["age"].agg(lambda ages: (0.5 ** (ages.unique() / 20)).sum())
    np.testing.assert_allclose(found.visits[1], faded, rtol=1e-5)
    np.testing.assert_array_equal(found.visits[2], bought.groupby("user")["age"].min())
    bought = bought.merge(net[net > 0].rename("net").reset_index())
    bought = bought.assign(steady=0.5 ** (bought["age"] / 20), recent=bought["age"] < 5, fresh=0.5 ** bought["since"])
    pairs = bought.groupby(["user", "item"])
    expected = {
        habits.MONTHS: pairs["steady"].sum(),
        habits.RECENT: pairs["recent"].sum(),
        habits.COUNT: pairs.size(),
        habits.LAST: pairs["age"].min(),
        habits.FIRST: pairs["age"].max(),
        habits.AMOUNT: pairs["net"].first(),
        habits.LAST_VISITS: pairs["fresh"].sum(),
        habits.MANY_VISITS: pairs["since"].agg(lambda since: (0.5 ** (since / 8)).sum()),
        habits.CHANCES: pairs["since"].max() + 1,
    }
    for row, values in expected.items():
        np.testing.assert_allclose(found.pairs[row], values, rtol=1e-5, atol=1e-6)
    recent = (pairs["recent"].sum() > 0).groupby("item").sum().reindex(matrix.items, fill_value=0)
    sums = habits.no_item_sums(matrix.shape[1])
    found.add_to(sums)
    np.testing.assert_allclose(sums[:, habits.RECENT], recent)

    baskets = habits.baskets(block, clock)
    listed = [matrix.items[items].tolist() for items in np.split(baskets.indices, baskets.indptr[1:-1]) if len(items)]
    assert listed == [items for items in bought.groupby(["user", "age"])["item"].agg(sorted) if len(items) > 1]


@pytest.mark.parametrize("kind", ["mixture", "logistic"])
def test_a_fit_reaches_the_minimum_of_the_written_loss(kind):
    rng = np.random.default_rng(0)
    table = np.vstack([rng.uniform(0.1, 1, (2, 600)), rng.uniform(-0.1, 0.3, 600), rng.normal(size=(2, 600))])
    table = table.astype(np.float32)
    bought = rng.random(600) < table[0] / (1 + np.exp(-table[3]))
    owners = np.array([0, 1, 1])
    size = 8 if kind == "mixture" else 5
    prior = Prior(np.full(size, 0.1), 2 * np.eye(size))

    def loss(w):
        if kind == "mixture":
            scores = (table[:3] * np.exp(w[1:4, None] + (w[4:].reshape(2, 2) @ table[3:])[owners])).sum(axis=0)
            logits = np.exp(w[0]) * np.arcsinh(scores / 0.002)
            fit = bought @ log_softmax(logits.reshape(-1, 10), axis=1).ravel()
        else:
            fit = log_expit(np.where(bought, 1, -1) * (w @ table)).sum()
        return -0.7 * fit + np.square(w - 0.1).sum()

    batch = Choices.of(np.arange(600) // 10, table, 1.0 * bought) if kind == "mixture" else Outcomes(table, bought)
    found = most_probable(
        Likelihood(Mixture(owners) if kind == "mixture" else linear, [(0.7, batch)]), prior, prior.mean
    )
    assert loss(prior.mean) > loss(found) + 5
    assert loss(found) == pytest.approx(minimize(loss, prior.mean).fun, abs=0.1)


@given(SEEDS)
def test_an_items_sums_count_each_buyer_at_most_once_and_keep_the_extreme_ages(seed):
    rng = np.random.default_rng(seed)
    bought = sparse_rows(rng) != 0
    cells = rng.integers(0, 9, (habits.AMOUNT + 1, *bought.shape)) / 4 * bought
    found = habits.no_item_sums(bought.shape[1])
    Habits(MatrixBlock(csr_of(bought)), np.ascontiguousarray(cells[:, bought], np.float32), np.empty(0)).add_to(found)
    expected = [
        *np.minimum(cells[: habits.COUNT], 1).sum(axis=1),
        cells[habits.COUNT].sum(axis=0),
        -cells[habits.LAST].min(axis=0, where=bought, initial=habits.NEVER_SOLD),
        cells[habits.FIRST].max(axis=0),
        bought.sum(axis=0),
    ]
    np.testing.assert_array_equal(found.T, expected)
