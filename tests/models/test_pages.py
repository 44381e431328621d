"""Similar items, items bought together, audiences and segments."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import permutations, product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import daskrec
from daskrec.errors import LogError, SettingError
from daskrec.models import together
from daskrec.registry import MODELS
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks
from tests.samples import log_of, quick, shop, table

ROWS = shop().assign(time=lambda rows: rows["time"].dt.floor("20D"))
ITEMS = sorted(set(ROWS["item"]))
CATEGORIES = pd.Series(np.arange(60) % 7, ITEMS)
NAMES = pd.Series([item.upper() for item in ITEMS], ITEMS)


@cache
def trained(name):
    kind = "rating" if name in ("explicit-als", "fm") else "value"
    return quick(name).fit(daskrec.pivot(log_of(ROWS, kind), blocks=3))


def check_rules(ask, column):
    """A list under the rules is the top of the item's whole list, filtered and adjusted."""
    everything = ask(ITEMS, 60)
    assert not (everything["item"] == everything[column]).any()
    boost = pd.Series(np.linspace(0.5, 4, 60), ITEMS)
    exclude = everything[everything["rank"] == 1]
    rules = {"allow": ITEMS[:45], "deny": ITEMS[:25], "exclude": exclude, "boost": boost, "names": NAMES}
    rules |= {"categories": CATEGORIES, "max_per_category": 1}
    found = ask(ITEMS, 3, **rules)
    kept = everything[(everything["rank"] > 1) & everything[column].isin(ITEMS[25:45])]
    kept = kept.assign(score=kept["score"] * kept[column].map(boost) ** np.sign(kept["score"]))
    kept = kept.sort_values(["item", "score"], ascending=[True, False])
    expected = kept.groupby(["item", kept[column].map(CATEGORIES)]).head(1).groupby("item").head(3)
    assert len(found) > 20
    np.testing.assert_allclose(found["score"], expected["score"], rtol=1e-3, atol=1e-5)
    assert (found["name"] == found[column].str.upper()).all()
    pd.testing.assert_frame_equal(ask(None, 3, **rules).compute().reset_index(drop=True), found, atol=1e-5)
    few = everything[everything[column].isin(ITEMS[::20])].groupby("item").head(1)  # some are far down the list
    np.testing.assert_allclose(ask(ITEMS, 1, allow=ITEMS[::20])["score"], few["score"], rtol=1e-3, atol=1e-5)
    assert list(ask(ITEMS[:2], 2, wide=True)) == ["item", f"{column}_1", f"{column}_2"]
    assert ask([], 2).empty
    assert ask(["sku002", "launch", "sku001"], 1)["item"].tolist() == ["sku002", "sku001"]
    with pytest.raises(SettingError, match="does not know the item 'launch'"):
        ask("launch")
    with pytest.raises(SettingError, match="no option 'repeat_after'"):
        ask(ITEMS, repeat_after=3)


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("popular", "buy-again")])
def test_similar_items_keep_to_the_rules(name):
    check_rules(trained(name).similar_items, "similar")


def test_a_model_without_similar_items_says_so_at_once():
    with pytest.raises(SettingError, match="no notion of similar items"):
        trained("popular").similar_items()


def test_items_bought_together_keep_to_the_rules():
    check_rules(trained("popular").bought_together, "other")


def slow_together(rows, min_orders):
    net = rows.groupby(["user", "time", "item"])["value"].sum()
    lines = net[net > 0].reset_index()
    orders = lines.groupby(["user", "time"])["item"].agg(list)
    count, weight, recent, terms, both = (defaultdict(float) for _ in range(5))
    customers = defaultdict(list)
    for (user, time), items in orders.items():
        days = (rows["time"].max() - time).days
        w = max(len(items) - 1, 1) ** -0.5 / (1 + days / 30)
        for item in items:
            count[item] += 1
            weight[item] += w
            recent[item] += w * 0.5 ** (days / 21)
            terms[item] += w * (len(items) - 1)
        for pair in permutations(items, 2):
            both[pair] += w
            customers[pair].append(user)

    other_orders = lines.groupby("user")["time"].transform("nunique") - 1
    again = (lines.groupby(["user", "item"])["time"].transform("size") - 1) / other_orders
    repeats = again[other_orders > 0].groupby(lines["item"])
    weight, recent = pd.Series(weight), pd.Series(recent)
    prior = 5 * weight.sum() / len(lines)
    trend = (recent / recent.sum() * weight.sum() + prior) / (weight + prior)
    appeal = ((1 - repeats.sum() / (repeats.size() + 5)) * trend).to_dict()

    shared = {pair: len(users) for pair, users in customers.items() if len(users) >= min_orders}
    found = []
    for i in sorted(count):
        scores = {}
        for j in (j for j in sorted(count) if (i, j) in shared):
            c, u = both[i, j], len(set(customers[i, j]))
            by_chance = terms[i] * terms[j] / sum(terms.values())
            scores[j] = c / weight[i] * c / (c + 10 * by_chance) * u / (u + 15) * appeal[j]
        for _ in range(min(10, len(scores))):
            best = max(scores, key=scores.get)
            found.append((i, best, scores.pop(best), shared[i, best]))
            for j in scores:
                cosine = shared.get((best, j), 0) / np.sqrt((count[best] + 10) * (count[j] + 10))
                scores[j] *= min((1 - cosine) / 0.8, 1) ** 4
    return pd.DataFrame(found, columns=["item", "other", "score", "orders"])


@pytest.mark.parametrize("fits", [True, False])
def test_bought_together_is_its_definition_whether_or_not_the_orders_fit_in_memory(fits, monkeypatch):
    monkeypatch.setattr(together, "LINE_BYTES", 32 if fits else 10**7)
    model = daskrec.Popular().fit(daskrec.pivot(log_of(ROWS), blocks=3))
    for min_orders in 1, 3:
        found = model.bought_together(ITEMS, min_orders=min_orders)
        assert list(found) == ["item", "other", "score", "orders", "rank"]
        expected = slow_together(ROWS, min_orders)
        np.testing.assert_allclose(found["score"], expected["score"], rtol=1e-4)
        assert found.merge(expected, on=["item", "other", "orders"]).shape[0] > 0.99 * len(found)
    assert fits or len(together.partners_of(model.fitted).blocks) > 1


def test_a_complement_comes_before_a_bestseller_and_before_more_of_the_same():
    rng = np.random.default_rng(0)
    rows = []
    for order in range(2000):
        items = [f"other{i}" for i in rng.integers(0, 200, 3)] + ["bananas"] * (rng.random() < 0.5)
        if order % 20 == 0:
            items += ["clock", *(["red", "green", "pink"] * (rng.random() < 0.6)), *["battery"] * (rng.random() < 0.4)]
        rows += [(order % 501 if order % 3 else None, item, order) for item in items]
    frame = table(rows, ("user", "item", "order"))
    model = daskrec.Popular().fit(daskrec.read_log(frame, user="user", item="item", order="order"))
    found = model.bought_together("clock", 2)
    assert sorted(found["other"]) == ["battery", "green"]
    assert found.set_index("other")["orders"]["battery"] == (frame["item"] == "battery").sum()  # guests' too


def test_a_fee_that_some_customers_always_pay_comes_after_a_complement():
    rows = []
    for customer, number in product(range(600), range(10)):
        items = [f"other{(customer + number) % 50}"]
        is_abroad = customer < 30
        items += ["postage"] * is_abroad
        if customer < 50 and number == 0:
            items += ["box", *["fork"] * (customer % 5 < 2)]
        rows += [(customer, item, number) for item in items]
    frame = table(rows, ("user", "item", "order"))
    model = daskrec.Popular().fit(daskrec.read_log(frame, user="user", item="item", order="order"))
    found = model.bought_together("box", 2).set_index("other")
    assert found["orders"].to_dict() == {"fork": 20, "postage": 30}
    assert found["score"]["fork"] > 10 * found["score"]["postage"]


def test_guests_count_as_different_customers_and_a_huge_order_not_at_all(monkeypatch):
    def found(customers, *more):
        rows = [(customer, item, order) for order, customer in enumerate(customers) for item in "ab"]
        frame = table([*rows, (8, "a", 8), (9, "b", 9), *more], ("user", "item", "order"))
        log = daskrec.read_log(frame, user="user", item="item", order="order")
        return daskrec.Popular().fit(log).bought_together("a")

    monkeypatch.setattr(together, "LARGEST_ORDER", 2)
    expected = found([1, 2, 3])
    assert expected["orders"].tolist() == [3]
    pd.testing.assert_frame_equal(found([None] * 3), expected)
    pd.testing.assert_frame_equal(found([1, 2, 3], *[(7, item, 7) for item in "abc"]), expected)


@pytest.mark.parametrize("form", ["wide", "arrow", "lazy", "dict"])
def test_an_earlier_result_in_any_form_can_be_excluded(form):
    model = trained("nmf")
    earlier = model.similar_items(ITEMS, 2)
    forms = {
        "wide": model.similar_items(ITEMS, 2, wide=True),
        "arrow": pa.Table.from_pandas(earlier),
        "lazy": model.similar_items(n=2),
        "dict": earlier.groupby("item")["similar"].agg(list).to_dict(),
    }
    for ask in model.similar_items, model.bought_together:
        everything = ask(ITEMS, 60).rename(columns={"other": "similar"})
        kept = everything.merge(earlier[["item", "similar"]], how="left", indicator=True).query("_merge != 'both'")
        found = ask(ITEMS, 3, exclude=forms[form])
        assert found.iloc[:, 1].tolist() == kept.groupby("item").head(3)["similar"].tolist()


def test_a_recommender_gives_one_item_its_lists_under_the_prepared_rules():
    model = trained("implicit-als")
    rules = {"n": 3, "deny": ITEMS[2:4], "novelty": 0.5, "names": NAMES}
    prepared = model.prepare(exclude_seen=False, exclude={1000: ["sku005"]}, **rules)
    for top, ask in (prepared.top_similar, model.similar_items), (prepared.top_together, model.bought_together):
        expected = ask("sku001", **rules).drop(columns="item").rename(columns={"similar": "item", "other": "item"})
        assert top("sku001") == expected.assign(source="model").to_dict("records")
        assert top("launch") == []


def slow_audience(rows, items):
    bought = rows[rows["value"] > 0].assign(day=lambda rows: rows["time"].dt.floor("D"))
    last = rows["time"].max().floor("D")
    bought["w"] = 0.5 ** ((last - bought["day"]).dt.days / 120)
    has = rows.pivot_table("value", "user", "item", "sum", fill_value=0).gt(0).astype(float)

    def days(some):
        return some.drop_duplicates(["user", "day"]).groupby("user")["w"].sum().reindex(has.index, fill_value=0)

    visits, own = days(bought), days(bought[bought["item"].isin(items)]) * has[items].any(axis=1)
    size = np.sqrt(bought.groupby("user")["w"].sum() / visits)
    base = own.sum() / (visits * size).sum() * size
    damping = 3 * (own / (visits + 6))[own > 0].mean()
    lifts = (has.T @ (own / (visits + 6)) + damping) / (has.T @ (base * visits / (visits + 6)) + damping)
    lifts[items] = 1
    taste = has @ np.log(lifts) / (has.sum(axis=1) + 3)
    prior = np.minimum(base * np.exp(4 * (taste - taste.mean())), 1)
    span = (0.5 ** (np.arange((last - rows["time"].min().floor("D")).days + 1) / 120)).sum()
    return (visits + 0.2) * (own + 6 * prior) / (visits + 6) * 30 / span


def test_an_audience_is_its_definition():
    items = ["sku001", "sku020"]
    found = trained("popular").audience([*items, "launch"], n=25)
    expected = slow_audience(ROWS, items).nlargest(25)
    assert list(found) == ["user", "score", "rank"]
    assert found["user"].tolist() == expected.index.tolist()
    np.testing.assert_allclose(found["score"], expected, rtol=1e-4)
    assert found["rank"].tolist() == list(range(1, 26))


def test_an_audience_keeps_to_its_rules():
    model = trained("popular")
    rows = ROWS[ROWS["item"] == "sku000"]
    net = rows.groupby("user")["value"].sum()
    everyone = model.audience("sku000", None)["user"]
    assert set(everyone) == set(ROWS["user"]) - set(net.index[net <= 0]) != set(ROWS["user"])
    recent = rows[(rows["time"] > ROWS["time"].max() - pd.Timedelta(days=50)) & (rows["value"] > 0)]
    cases = [
        ({"exclude_seen": True}, ~everyone.isin(net.index)),
        ({"repeat_after": 50}, ~everyone.isin(recent["user"])),
        (
            {"allow_users": [7, *range(1050, 1120)], "deny_users": [7, *everyone[:9]]},
            (everyone >= 1050) & (everyone.index > 8),
        ),
        ({"allow_users": []}, everyone < 0),
    ]
    for rules, kept in cases:
        assert model.audience("sku000", 30, **rules)["user"].tolist() == everyone[kept][:30].tolist()
    assert not set(trained("fm").audience("sku000")["user"]) & set(net.index)  # nobody rates twice
    with pytest.raises(SettingError, match="at least one item"):
        model.audience([])
    with pytest.raises(LogError, match="No user in deny_users is in the log"):
        model.audience("sku000", deny_users=[f"{user}@example.com" for user in everyone])


def test_a_customer_who_returned_one_product_of_a_campaign_and_kept_another_is_in_the_audience():
    rows = [(1, "pot", 1), (1, "cup", 1), (1, "cup", -1), (2, "tea", 1), (2, "cup", -1), (3, "tea", 1)]
    assert daskrec.Popular().fit(log_of(table(rows))).audience(["pot", "cup"])["user"].tolist() == [1, 3]


def test_a_basket_is_later_than_all_of_its_customers_purchases():
    model = quick("next-item", history_fade=0.001).fit(log_of(shop()))
    alone = model.recommend_for(["sku001"], n=5)
    found = model.recommend_for(["sku001"], n=5, user=1002, exclude_seen=False)
    np.testing.assert_allclose(found["score"], alone["score"], rtol=0.02)


def test_a_customer_without_a_purchase_is_in_no_segment():
    rows = pd.concat([ROWS, ROWS[:1].assign(user=7, value=-1)])
    found = quick("nmf").fit(log_of(rows)).segments()
    assert set(found.users.compute()["user"]) == set(ROWS["user"])
    assert found.summary["size"].sum() == ROWS["user"].nunique()


def test_a_view_brings_a_customer_into_the_audience_but_does_not_count_as_seen():
    rows = [(user, "tea", "buy") for user in range(4)] + [(0, "pot", "buy"), (2, "pot", "view")]
    frame = table(rows, ("user", "item", "kind"))
    model = daskrec.Popular().fit(daskrec.read_log(frame, user="user", item="item", event="kind", purchase="buy"))
    found = model.audience("pot", exclude_seen=True)
    assert found["user"].tolist() == [2, 1, 3]
    assert found["score"][0] > 1.03 * found["score"][1]


def test_a_launch_gets_the_audience_of_items_like_it_and_times_are_not_needed():
    aisles = pd.DataFrame({"aisle": [f"aisle {i // 15}" for i in range(60)]}, ITEMS)
    model = daskrec.Hybrid(factors=8).fit(log_of(ROWS, time=False), item_features=aisles)
    model.add_items(pd.DataFrame({"aisle": ["aisle 2"]}, ["launch"]))
    assert (model.audience("launch", 20)["user"] % 4 == 2).all()


def test_segments_do_not_depend_on_how_the_components_are_scaled_or_cut_into_blocks():
    model = daskrec.NMF(factors=4).fit(daskrec.pivot(log_of(ROWS[ROWS["user"] % 16 != 3]), blocks=3))
    found = model.segments(NAMES[1:], n=3)
    users = found.users.compute().set_index("user")
    amounts = model.user_factors * model.item_factors.sum()
    np.testing.assert_allclose(users["share"], amounts.max(axis=1) / amounts.sum(axis=1), rtol=1e-5)
    assert (users.groupby(users.index % 4)["segment"].nunique() == 1).all()
    assert users["segment"][1003 + 4] == 4  # the aisle with the fewest customers
    assert found.summary["size"].tolist() == users["segment"].value_counts().sort_index().tolist()
    for row in found.summary.itertuples():
        leading = model.item_factors.iloc[:, row.component].nlargest(3).index
        assert row.products == "; ".join(NAMES[1:].get(item, item) for item in leading)

    scales = np.float32([100, 1, 0.01, 7, *[1] * 12])
    fitted = model.fitted
    items = fitted.parameters.item_vectors.whole() / scales
    parameters = replace(
        fitted.parameters,
        user_vectors=fitted.parameters.user_vectors.map(np.multiply, scales),
        item_vectors=RowBlocks(np.array([0, 20, 60]), [BlockRef.of(items[:20]), BlockRef.of(items[20:])]),
    )
    rescaled = replace(fitted, parameters=parameters).as_model().segments(NAMES[1:], n=3)
    pd.testing.assert_frame_equal(rescaled.summary, found.summary)
    pd.testing.assert_frame_equal(rescaled.products, found.products)


def test_worker_processes_give_the_same_answers(monkeypatch):
    def answers():
        matrix = daskrec.pivot(log_of(ROWS), blocks=3)
        nmf, knn = trained("nmf").fitted.as_model(), trained("user-knn")
        frames = [nmf.similar_items(novelty=1), knn.similar_items(deny=ITEMS[:9]), nmf.segments().users]
        frames.append(nmf.recommend_all(boost={"sku001": 3}))
        frames += [trained("auto").recommend_all(because=True), trained("auto").similar_items(allow=ITEMS[:9])]
        for line_bytes in 32, 10**6:
            monkeypatch.setattr(together, "LINE_BYTES", line_bytes)
            model = daskrec.Popular().fit(matrix)
            frames.append(model.bought_together())
        return [*(frame.compute().reset_index(drop=True) for frame in frames), model.audience("sku001", 20)]

    expected = answers()
    with daskrec.cluster(workers=2, threads=1, dashboard_port=None):
        for found, frame in zip(answers(), expected, strict=True):
            pd.testing.assert_frame_equal(found, frame, atol=1e-5)
