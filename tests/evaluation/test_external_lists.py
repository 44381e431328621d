"""Lists that were made elsewhere, and the metrics of reach."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskrec
from daskrec.errors import LogError, SettingError, StoreError
from daskrec.kernels.events import Events
from daskrec.kernels.list_order import ordered_lists
from tests.samples import log_of, quick, shop, table

FRAME = shop()
TRAIN, TEST = log_of(FRAME[:2400]), log_of(FRAME[2400:])


@pytest.fixture(scope="module")
def model():
    return quick("implicit-als").fit(daskrec.pivot(TRAIN, blocks=3))


@pytest.fixture(scope="module")
def lists(model):
    return model.recommend(FRAME["user"].unique(), n=12)


def forms(model, lists, folder):
    model.lists(n=12).write(folder / "long.csv")
    model.lists(n=12, wide=True).write(folder / "wide.csv")
    model.lists(n=12, wide=True).write(folder / "wide.parquet")
    model.lists(n=12).write(folder / "parts")
    renamed = lists.rename(columns={"user": "Customer ID", "item": "SKU"}).drop(columns="rank")
    renamed.sample(frac=1, random_state=0).to_csv(folder / "excel.csv", sep=";", decimal=",", encoding="utf-8-sig")
    nested = lists.groupby("user")["item"].agg(list)
    nested.reset_index().to_parquet(folder / "nested.parquet")
    yield from sorted(folder.iterdir())
    yield from (lists, dd.from_pandas(lists, npartitions=3), nested.to_dict(), nested, nested.reset_index())
    structs = nested.map(lambda items: [{"rank": rank, "sku": item} for rank, item in enumerate(items)])
    yield structs.reset_index()
    yield lists.assign(score=1 - lists["rank"] * 1e-12).drop(columns="rank")  # equal as float32
    yield daskrec.read_lists(lists[["rank", "item", "user"]].set_axis(list("abc"), axis=1), "c", "b", rank="a")


def test_a_models_lists_score_exactly_as_the_model_in_every_form(model, lists, tmp_path):
    expected = daskrec.evaluate(model, TEST)
    for form in forms(model, lists, tmp_path):
        found = daskrec.evaluate(form, TEST, train=model)
        assert dict(found) == pytest.approx({k: v for k, v in expected.items() if k != "auc"}, abs=1e-12), form
        assert found.list_notes()[0] == "Every evaluated user had a full list, which was judged as it was given."
        assert "Without dates" in found.list_notes()[1]


def test_novelty_and_the_top_20_share_follow_their_definitions():
    only_returns = FRAME[:30].assign(user=range(30), value=-1)  # users who had nothing do not count
    model = daskrec.ItemKNN().fit(log_of(pd.concat([only_returns, FRAME[:2400]])))
    found = daskrec.evaluate(model, TEST, per_user=True)
    listed = model.recommend(found.per_user.index)
    bought = FRAME[:2400].groupby(["user", "item"])["value"].sum().loc[lambda sums: sums > 0].reset_index()
    bits = -np.log2(bought["item"].value_counts() / bought["user"].nunique())
    assert found.novelty == pytest.approx(listed["item"].map(bits).groupby(listed["user"]).mean().mean())
    assert found.top20_share == pytest.approx(listed["item"].value_counts()[:20].sum() / len(listed))
    assert found.top20_share < 1 < found.intervals["novelty"][0]


def test_seen_items_duplicates_ties_and_missing_users_are_handled_and_counted():
    past = [(1, "a"), (2, "a"), (3, "a"), (4, "b"), (5, "b"), (6, "c"), (7, "d")]
    train, test = (daskrec.read_log(table(rows), "user", "item") for rows in (past, [(1, "d"), (2, "b"), (3, "d")]))
    rows = [(1, "a", 1), (1, "x", 2), (1, "d", 3), (1, "c", 4), (1, "d", 5), (3, "d", 1), (3, "c", 1), (9, "a", 1)]
    lists = table(rows, ["user", "item", "rank"])
    found = daskrec.evaluate(lists, test, n=2, train=train, per_user=True)
    assert found.per_user["mrr"].to_dict() == {1: 1, 2: 1, 3: 0.5}
    names = "users_without_list", "barred_places", "duplicate_rows", "tied_places", "filled_places"
    assert [found.counts[name] for name in names] == [1, 1, 1, 1, 2]
    assert found.counts["unknown_user_list_rows"] == found.counts["unknown_item_list_rows"] == 1
    assert "1 of the 3 evaluated users have no list" in str(found)
    bare = daskrec.evaluate(daskrec.read_lists(lists, fill=False), test, n=2, train=train)
    assert (bare.mrr, bare.counts["empty_places"]) == (0.5, 2)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5), st.integers(-2, 2), st.sampled_from([1, 2, 9000]))))
def test_the_order_of_lists_matches_its_twin(rows):
    users, items, keys, made = np.array(rows, np.int64).reshape(-1, 4).T.copy()
    made += 10**9
    found = ordered_lists(Events.sort(np.int32(users), np.int32(items), np.float32(made), keys, (5, 6)))
    for user in range(5):
        mine = users == user
        latest = mine & (made > made[mine].max(initial=0) - 100)
        expected = list(dict.fromkeys(items[latest][np.lexsort((items[latest], keys[latest]))]))
        places = found.places.span(user, user + 1)
        assert places.indices[np.argsort(places.values)].tolist() == expected
        assert (found.superseded[user], found.duplicates[user]) == (
            (mine & ~latest).sum(),
            latest.sum() - len(expected),
        )


def test_an_item_column_whose_name_ends_in_a_digit_is_not_taken_for_wide_lists(model, lists):
    train = daskrec.read_log(FRAME[:2400].rename(columns={"item": "ean13"}), "user", "ean13", "value", time="time")
    for name in "ean13", "item2":
        found = daskrec.evaluate(lists.rename(columns={"item": name}), TEST, train=train)
        assert found.ndcg == pytest.approx(daskrec.evaluate(model, TEST).ndcg)


def test_only_the_latest_list_before_the_test_is_judged_whatever_its_hour(model, lists):
    start = FRAME["time"][2400]
    row_by_row = start - pd.Timedelta(hours=1) + pd.to_timedelta(lists["rank"], "s")
    reverse = lists.assign(rank=13 - lists["rank"])
    runs = [reverse.assign(run_date=start + pd.Timedelta(hours=hours)) for hours in (-30, -2, 1)]
    found = daskrec.evaluate(pd.concat([*runs, lists.assign(run_date=row_by_row)]), TEST, train=model)
    assert found.ndcg == pytest.approx(daskrec.evaluate(model, TEST).ndcg)
    assert found.counts["superseded_rows"] == 2 * 12 * found.counts["users"]
    assert found.counts["later_list_rows"] == len(lists) and "Without dates" not in str(found)


@pytest.mark.parametrize("name", ["email_date", "CampaignWeek", "scored_at", "asof", "batch"])
def test_a_column_that_may_hold_the_lists_dates_must_be_named_or_ruled_out(model, lists, name):
    late = lists.assign(rank=13 - lists["rank"], when=pd.Timestamp("2030-01-01"))
    dated = pd.concat([lists.assign(when=pd.Timestamp("2025-01-01")), late]).rename(columns={"when": name})
    if name != "batch":  # which only its type gives away
        dated = dated.astype({name: str})
    with pytest.raises(LogError, match=f"{name}' may say when"):
        daskrec.evaluate(dated, TEST, train=model)
    expected = pytest.approx(daskrec.evaluate(model, TEST).ndcg)
    assert daskrec.evaluate(daskrec.read_lists(dated, time=name), TEST, train=model).ndcg == expected
    assert daskrec.evaluate(daskrec.read_lists(dated[: len(lists)], time=False), TEST, train=model).ndcg == expected


def test_lists_count_their_days_as_the_log_does(model, lists):
    rows = FRAME.assign(time=FRAME["time"].dt.day_of_year)
    train, test = daskrec.split(log_of(rows, time_format="days"), at=160)
    dated = pd.concat([lists.assign(day=159), lists.assign(day=170, rank=13 - lists["rank"])])
    assert daskrec.evaluate(dated, test, train=train).ndcg == daskrec.evaluate(lists, test, train=train).ndcg


def test_undated_lists_that_were_made_after_the_test_give_themselves_away():
    rows = shop(9000, users=600, items=120)
    late = daskrec.ItemKNN().fit(log_of(rows)).recommend(rows["user"].unique())
    train, test = log_of(rows[:6000]), log_of(rows[6000:])
    with pytest.raises(SettingError, match="made after those purchases"):
        daskrec.evaluate(late, test, train=train)
    assert list(daskrec.compare(train, {"late": late, "plain": "popular"}, test=test).failed) == ["late"]
    useless = late.assign(user=np.roll(late["user"], 10))
    own = daskrec.BuyAgain().fit(train).recommend(rows["user"].unique())
    assert min(daskrec.evaluate(lists, test, train=train).ndcg for lists in (useless, own)) > 0


def test_a_saved_model_is_not_read_as_lists(model, tmp_path):
    model.save(tmp_path / "model")
    with pytest.raises(SettingError, match="is a saved model"):
        daskrec.compare(TRAIN, [tmp_path / "model", "popular"])


def test_lists_join_a_comparison_and_their_file_is_kept(model, lists, tmp_path):
    lists.to_csv(path := tmp_path / "old.csv")
    found = daskrec.compare(TRAIN, [path, "popular", lists], test=TEST, exclude_seen=True)
    assert found.table.loc["new", "ndcg"][:2].to_dict() == pytest.approx(
        dict.fromkeys(["old.csv", "your lists"], daskrec.evaluate(model, TEST).ndcg)
    )
    example = found.examples[0]
    shown = [item["item"] for item in example.lists["new"]["old.csv"]]
    assert shown == model.recommend([example.user])["item"].tolist()
    assert found.best().name == "popular" and found.to_dict()["models"]["old.csv"]["model"] is None
    with pytest.raises(StoreError, match="would replace"):
        found.save(path)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda lists: lists[["user", "item"]], {}, "order within a list"),
        (lambda lists: lists.rename(columns={"user": "who"}), {}, "named as the user"),
        (lambda lists: lists.assign(user=lists["user"] + 5000), {}, "No user in the lists"),
        (lambda lists: lists.assign(user="0" + lists["user"].astype(str)), {}, "leading zeros"),
        (lambda lists: lists.assign(item="a|b"), {}, "one id of the log"),
        (lambda lists: lists.assign(date=pd.Timestamp("2030-01-01")), {}, "may know the answers"),
        (lambda lists: lists.assign(week=202_460), {}, "Give each list its date"),
        (lambda lists: lists, {"metrics": "auc"}, "AUC needs"),
        (lambda lists: lists, {"cold": "fallback"}, "leave out cold"),
        (lambda lists: lists, {"novelty": 0.5}, "take neither"),
        (lambda lists: lists, {"train": None}, "train="),
    ],
)
def test_lists_that_cannot_be_judged_are_refused(model, lists, change, options, message):
    with pytest.raises((LogError, SettingError), match=message):
        daskrec.evaluate(change(lists), TEST, **{"train": model} | options)
