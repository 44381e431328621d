"""What every model in the registry promises."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec.registry import MODELS
from tests.samples import log_of, shop

ROWS = shop()
NET = ROWS.groupby(["user", "item"])["value"].sum()
USERS = sorted(ROWS["user"].unique())
ITEMS = sorted(ROWS["item"].unique())
CASES = [(name, "value") for name in MODELS if name != "explicit-als"] + [(name, "rating") for name in MODELS]
QUICK = {"factors": 6, "iterations": 4, "epochs": 3}


def fresh(name):
    return MODELS[name](**{key: value for key, value in QUICK.items() if key in MODELS[name].setting_names()})


@cache
def fitted(name, kind, blocks=2):
    return fresh(name).fit(daskrec.pivot(log_of(ROWS, kind), blocks=blocks))


@pytest.fixture(params=CASES, ids="-".join)
def case(request):
    return request.param


@pytest.fixture
def model(case):
    return fitted(*case)


def pairs(frame):
    return set(zip(frame["user"], frame["item"], strict=True))


def test_lists_are_ranked_and_hold_nothing_seen_or_returned(model, case):
    top = model.recommend(USERS, n=5)
    assert list(top.columns) == ["user", "item", "score", "rank", "source"]
    assert top["user"].tolist() == np.repeat(USERS, 5).tolist()
    assert top["rank"].tolist() == [1, 2, 3, 4, 5] * len(USERS)
    assert np.isfinite(top["score"]).all()
    assert (top.groupby("user")["score"].diff().dropna() <= 0).all()
    assert not top.duplicated(["user", "item"]).any()
    assert (top["source"] == "model").any()
    assert model.lists_seen or not pairs(top) & set(NET.index)
    everything = pairs(model.recommend(USERS, n=len(ITEMS), exclude_seen=False))
    assert everything & set(NET.index)
    assert case[1] == "rating" or not everything & set(NET[NET <= 0].index)


def test_filters_apply_before_the_cut(model):
    allow, deny = ITEMS[::2], ITEMS[::6]
    full = model.recommend(USERS[:20], n=len(ITEMS))
    expected = full[full["item"].isin(set(allow) - set(deny))].groupby("user").head(4)
    found = model.recommend(USERS[:20], n=4, allow=[*allow, "no such item"], deny=deny)
    assert found[["user", "item"]].to_numpy().tolist() == expected[["user", "item"]].to_numpy().tolist()


def test_lists_are_short_when_items_run_out(model):
    assert len(model.recommend(USERS[:1], n=10, exclude_seen=False, allow=ITEMS[:3])) <= 3
    assert model.recommend(USERS[:1], allow=[]).empty
    assert model.recommend([]).empty


def test_an_unknown_user_gets_popular_items_marked_as_such(model):
    top = model.recommend([USERS[0], 5, USERS[1]], n=3, deny=ITEMS[:1])
    assert top["user"].tolist() == [USERS[0]] * 3 + [5] * 3 + [USERS[1]] * 3
    assert top["source"][3:6].tolist() == ["popular"] * 3
    assert ITEMS[0] not in set(top["item"])
    assert np.isfinite(model.predict([5, USERS[0], 5], [ITEMS[0], "new", "new"])).all()


def test_one_id_in_any_storage_type_is_one_user(model):
    for spelling in float(USERS[0]), f" {USERS[0]} ", np.int32(USERS[0]):
        pd.testing.assert_frame_equal(model.recommend([spelling]), model.recommend([int(USERS[0])]))


def test_all_lists_equal_the_lists_of_some(model):
    pd.testing.assert_frame_equal(
        model.recommend_all(n=4).compute().reset_index(drop=True), model.recommend(USERS, n=4)
    )


def test_predict_gives_the_scores_of_the_lists(model):
    top = model.recommend(USERS, n=3).query("source == 'model'")
    np.testing.assert_allclose(model.predict(top["user"], top["item"]), top["score"], rtol=1e-4, atol=1e-5)


def test_a_history_gets_a_list(model):
    top = model.recommend_for({ITEMS[0]: 5, ITEMS[1]: 4, "no such item": 5}, n=5)
    assert top["rank"].tolist() == [1, 2, 3, 4, 5]
    assert model.lists_seen or not set(top["item"]) & set(ITEMS[:2])
    assert set(model.recommend_for({}, n=2)["source"]) == {"popular"}


def test_a_reloaded_model_answers_the_same(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = daskrec.load(tmp_path / "model")
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    for seen in True, False:
        pd.testing.assert_frame_equal(loaded.recommend(USERS, 10, seen), model.recommend(USERS, 10, seen))
    pd.testing.assert_frame_equal(loaded.recommend_for({ITEMS[3]: 5}), model.recommend_for({ITEMS[3]: 5}))
    pd.testing.assert_frame_equal(loaded.history, model.history)
    assert {path.suffix for path in tmp_path.rglob("*.*")} <= {".json", ".bin"}


@pytest.mark.parametrize("blocks", [1, 3, 16])
def test_the_number_of_blocks_does_not_matter(model, case, blocks):
    users, items = np.repeat(USERS, len(ITEMS)), ITEMS * len(USERS)
    np.testing.assert_allclose(fitted(*case, blocks).predict(users, items), model.predict(users, items), atol=2e-3)


def test_many_threads_get_the_same_answers(model):
    with ThreadPoolExecutor(4) as pool:
        found = pd.concat(pool.map(lambda user: model.recommend([user], n=3), USERS[:16]), ignore_index=True)
    pd.testing.assert_frame_equal(found, model.recommend(USERS[:16], n=3))


@pytest.mark.parametrize("name", MODELS)
def test_an_unfitted_model_and_a_wrong_setting_are_errors(name):
    with pytest.raises(daskrec.DaskrecError, match="not been fitted"):
        MODELS[name]().recommend([1])
    with pytest.raises(daskrec.DaskrecError, match="no setting 'factorz'"):
        MODELS[name](factorz=3)


@pytest.mark.parametrize("name", MODELS)
def test_a_log_of_one_row_trains(name):
    model = fresh(name).fit(log_of(ROWS[:1].assign(value=1), "rating" if name == "explicit-als" else "value"))
    assert np.isfinite(model.predict(ROWS["user"][:1], ROWS["item"][:1])).all()
    assert model.recommend(["someone else"])["item"].tolist() == ROWS["item"][:1].tolist()
