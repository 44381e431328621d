"""Auto learns what views and carts are worth."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec.auto.counting import transition_counts
from daskrec.auto.features import VOTES
from daskrec.auto.history import Fold, PurchaseWeighting
from daskrec.auto.interest import kinds_to_learn, open_interest
from daskrec.evaluation.cuts import From
from daskrec.kernels.events import DAY
from daskrec.kernels.habits import Clock
from tests.clusters import processes

FIXED = {"factors": 8, "regularization": 5.0, "alpha": 2.0, "neighbours": 7, "scale": "log"}
USERS, ITEMS, DAYS = 400, 150, 160
START = pd.Timestamp("2024-01-01")


def rows(kind, user, item, day):
    return pd.DataFrame({"user": user, "item": item, "time": START + pd.to_timedelta(day, "D"), "kind": kind})


def read(*frames, **options):
    frame = pd.concat(frames, ignore_index=True)
    return daskrec.read_log(frame, "user", "item", **{"time": "time", **options}, event="kind", purchase="purchase")


def web_shop(delay):
    """Most carts are bought `delay` days later. Views are of any item."""
    rng = np.random.default_rng(0)

    def draws(n):
        return rng.integers(0, USERS, n), rng.integers(0, ITEMS, n), rng.uniform(0, DAYS, n)

    user, item, day = draws(3000)
    bought = rows("purchase", user, item, day + delay)[(rng.random(3000) < 0.8) & (day + delay < DAYS)]
    return [rows("cart", user, item, day), bought, rows("view", *draws(9000))]


def shop_with_a_browser():
    """User 1000 has only browsed, and item 1000 has never sold."""
    browser = [rows("cart", [1000, 1000], [3, 1000], [DAYS - 1] * 2), rows("view", [1000], [4], [DAYS - 1])]
    return read(*web_shop(delay=8), *browser)


@cache
def trained():
    return daskrec.Auto(**FIXED).fit(shop_with_a_browser())


def interest(model, user, item):
    terms = model.explain(user, item)
    assert terms["contribution"].sum() == pytest.approx(model.predict([user], [item])[0], rel=1e-3)
    return terms.loc[terms["part"] == "interest", "contribution"].sum()


def test_a_cart_that_foretells_purchases_is_worth_more_than_a_view_that_does_not():
    model = trained()
    assert set(model.recommend([1000], n=2)["item"]) == {3, 1000}
    assert interest(model, 1000, 3) > 5 * interest(model, 1000, 4) > 0
    assert interest(model, 1000, 5) == 0
    scores = model.validation.set_index(["model", "measure"])["value"]
    assert scores["auto", "new"] > 4 * scores["popular", "new"]


def test_carts_from_inside_a_period_do_not_help_to_foresee_it():
    model = daskrec.Auto(**FIXED).fit(read(*web_shop(delay=1e-4)))
    scores = model.validation.set_index(["model", "measure"])["value"]
    assert scores["auto", "new"] < 2 * scores["popular", "new"]


def test_a_saved_model_gives_the_same_lists_and_an_update_takes_in_new_carts(tmp_path):
    trained().save(tmp_path / "model")
    model = daskrec.load(tmp_path / "model")
    pd.testing.assert_frame_equal(model.recommend([0, 1, 1000]), trained().recommend([0, 1, 1000]))
    model.update(read(rows("cart", [1001], [9], [DAYS + 1]), rows("purchase", [1000], [3], [DAYS + 1])))
    assert model.recommend([1001], n=1)["item"][0] == 9
    assert interest(model, 1000, 3) == 0


def test_worker_processes_learn_the_same_and_can_explain_and_update(tmp_path):
    expected = interest(trained(), 1000, 3)
    with processes(tmp_path) as running:
        running.start_scheduler()
        running.start_worker()
        running.start_worker()
        with daskrec.cluster(running.address, dashboard_port=None) as client:
            client.wait_for_workers(2, timeout=90)
            model = daskrec.Auto(**FIXED).fit(daskrec.pivot(shop_with_a_browser(), blocks=3))
            assert interest(model, 1000, 3) == pytest.approx(expected, rel=0.05)
            assert len(model.similar_items([3], n=2)) == 2
            model.update(read(rows("cart", [1001], [9], [DAYS + 1])))
            assert model.recommend([1001], n=1)["item"][0] == 9


def test_only_events_before_the_cut_and_after_the_last_purchase_vote():
    matrix = daskrec.pivot(
        read(
            rows("purchase", [0, 0, 1], [0, 1, 2], [5, 5, 30]),
            rows("cart", [0, 0, 1, 1], [0, 1, 2, 0], [4, 10, 20, 25]),
            rows("view", [0, 0, 0], [1, 1, 2], [20, 20.5, 0]),
        )
    ).with_event_weights(None)
    cut = START.value // 1000 + 21 * DAY
    clock = Clock(cut - 1, period=20)
    block = PurchaseWeighting().reader(matrix, clock)(matrix.by_user.rows(np.arange(2)), 0, Fold(From(cut)))
    votes = open_interest(block, clock, ["cart", "view", "wish"])
    assert list(zip(votes.entry_rows(), votes.indices, strict=True)) == [(0, 1), (0, 2), (1, 2)]
    np.testing.assert_allclose(votes.values**2, [[0.5, 1, 0], [0, 0.25, 0], [1, 0, 0]], rtol=1e-5)


def test_a_view_of_a_bought_item_is_no_further_purchase():
    bought = rows("purchase", [0, 0], [0, 1], [1, 2])
    model = daskrec.Auto(**FIXED).fit(read(bought, rows("view", [0], [0], [3])))
    fitted = model.fitted
    batch = fitted.scorer().batch(fitted.users(np.arange(1)))
    assert VOTES["latest"](batch).tolist() == [0.5, 1]
    assert transition_counts(fitted.matrix, fitted.parameters.clock).totals.amounts.tolist() == [1, 1]


def test_kinds_that_weigh_nothing_and_logs_without_times_are_not_learnt_from():
    frames = [rows(kind, [0, 1], [0, 1], [0, 1]) for kind in ("purchase", "view", "cart", "remove_from_cart")]
    assert kinds_to_learn(daskrec.pivot(read(*frames)).facts) == ("cart", "view")
    assert kinds_to_learn(daskrec.pivot(read(*frames, event_weights={"view": 0})).facts) == ("cart",)
    assert kinds_to_learn(daskrec.pivot(read(*frames, time=None)).facts) == ()
