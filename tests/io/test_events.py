"""Logs with kinds of event and with orders, against plain pandas."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import daskrec
from daskrec.errors import LogError, SettingError
from daskrec.ingest import inputs, preview
from daskrec.kernels.orders import GUEST, orders_of

COLUMNS = {"user": "user", "item": "item", "value": "units", "event": "kind", "purchase": "buy", "order": "order"}
WEIGHTS = {"view": 0.1, "add_to_cart": 0.5, "remove_from_cart": 0.0}


@pytest.fixture
def shop():
    rng = np.random.default_rng(0)
    visit = np.sort(rng.integers(400, size=3000))
    kind = rng.choice(["Buy", *WEIGHTS], len(visit), p=[0.4, 0.4, 0.15, 0.05])
    users = pd.array(rng.integers(60, size=400)[visit], "Int64")
    users[visit % 7 == 0] = pd.NA
    return pd.DataFrame(
        {
            "user": users,
            "item": rng.integers(80, size=len(visit)),
            "units": np.where(kind == "Buy", rng.integers(1, 4, len(visit)), np.nan),
            "kind": kind,
            "order": pd.Series(visit).astype(str).where(kind == "Buy"),
            "time": pd.Timestamp("2025-01-01") + pd.to_timedelta(visit * 7 * 3600 + np.arange(len(visit)), "s"),
        }
    )


@pytest.fixture(params=[{}, {"time": "time"}], ids=["untimed", "timed"])
def columns(request, monkeypatch):
    monkeypatch.setattr(inputs, "PARTITION_ROWS", 700)
    return COLUMNS | request.param


def pairs_in(matrix, part="pairs"):
    table = getattr(matrix.by_user.whole(), part)
    return dict(
        zip(zip(matrix.users[table.entry_rows()], matrix.items[table.indices], strict=True), table.values, strict=True)
    )


def expected_pairs(rows, weights):
    sums = rows["units"].fillna(rows["kind"].map(weights)).fillna(0).groupby([rows["user"], rows["item"]]).sum()
    return pytest.approx(sums[sums > 0].to_dict(), rel=1e-5)


def orders_in(matrix):
    found = []
    for block, (first, _) in zip(matrix.by_user, matrix.by_user.ranges(), strict=True):
        items, users, _ = orders_of(block, matrix.shape[1], matrix.facts.strays)
        for row, user in enumerate(users):
            owner = -1 if user == GUEST else matrix.users[first + user]
            found.append((owner, matrix.items[items.span(row, row + 1).indices].tolist()))
    return sorted(found)


def expected_orders(rows):
    orders = rows[rows["kind"] == "Buy"].fillna({"user": -1}).groupby(["user", "order"])["item"]
    return sorted((user, sorted(set(items))) for (user, _), items in orders)


def assert_holds(matrix, rows, weights=WEIGHTS):
    assert pairs_in(matrix) == expected_pairs(rows, weights)
    assert pairs_in(matrix, "bought") == expected_pairs(rows, {})
    assert orders_in(matrix) == expected_orders(rows)


def test_a_matrix_keeps_purchases_interest_and_orders_apart_also_when_saved(shop, columns, tmp_path):
    matrix = daskrec.pivot(daskrec.read_log(shop, **columns), blocks=3)
    assert_holds(matrix, shop)
    assert matrix.facts.event_weights == WEIGHTS
    matrix.save(tmp_path / "matrix")
    opened = daskrec.Interactions.open(tmp_path / "matrix")
    assert_holds(opened, shop)
    assert_holds(opened.with_event_weights(None), shop, {})
    assert_holds(opened.with_event_weights({"view": 0.3}), shop, WEIGHTS | {"view": 0.3})


def test_an_update_gives_what_one_pivot_would_and_never_counts_twice(shop, columns, tmp_path):
    shop[:1500].to_csv(tmp_path / "old.csv", index=False)
    shop[1500:].to_parquet(tmp_path / "new.parquet")
    model = daskrec.Popular().fit(daskrec.read_log(tmp_path / "old.csv", **columns, event_weights={"View": 0.2}))
    for _ in range(2):
        model.update(tmp_path / "new.parquet", all_new=True)
        assert_holds(model.fitted.matrix, shop, WEIGHTS | {"view": 0.2})


def test_a_batch_of_views_alone_is_taken_in_once(shop):
    model = daskrec.Popular().fit(daskrec.read_log(shop, **COLUMNS, time="time"))
    views = shop[shop["kind"] == "view"].assign(time=lambda rows: rows["time"] + pd.Timedelta("30min"))
    for _ in range(2):
        assert_holds(model.update(views).fitted.matrix, pd.concat([shop, views]))


@pytest.mark.parametrize("how", [{"at": "2025-03-20"}, {"by": "random"}, {"by": "leave-one-out"}])
def test_splits_cut_every_kind_of_row_and_test_only_on_purchases(shop, how):
    log = daskrec.read_log(shop, **COLUMNS, time="time")
    train, test = daskrec.split(log, **how)
    kept, truth = daskrec.hold_out(daskrec.pivot(log, blocks=2), keep_cold=True, **how)
    assert pairs_in(kept) == pytest.approx(pairs_in(daskrec.pivot(train)))
    assert orders_in(kept) == orders_in(daskrec.pivot(train))
    assert pairs_in(truth) == pairs_in(daskrec.pivot(test), "bought")
    if "at" in how:
        assert_holds(kept, shop[shop["time"] < how["at"]])
        model = daskrec.Popular().fit(train)
        purchases = daskrec.read_log(
            shop, "user", "item", "units", None, "time", where={"kind": "buy"}, since=how["at"]
        )
        assert daskrec.evaluate(model, test).metrics == daskrec.evaluate(model, purchases).metrics


@pytest.mark.parametrize("name", ["Popular", "ImplicitALS", "ItemKNN", "NextItem"])
def test_what_was_only_viewed_can_be_recommended_and_is_no_sale(shop, name):
    model = getattr(daskrec, name)().fit(daskrec.read_log(shop, **COLUMNS, time="time"))
    bought = shop[shop["kind"] == "Buy"].dropna(subset="user")
    listed = model.recommend([5, 999], n=80).groupby("user")
    assert set(listed.get_group(5)["item"]) == set(range(80)) - set(bought.loc[bought["user"] == 5, "item"])
    buyers = bought.groupby("item")["user"].nunique() / shop["user"].nunique()
    assert listed.get_group(999).set_index("item")["score"].to_dict() == pytest.approx(buyers.to_dict())


def test_a_visitor_who_only_viewed_gets_a_list_that_follows_the_views():
    rows = [(user, item, "buy") for user in range(9) for item in (("tea", "mug") if user < 3 else ("ink", "pen"))]
    frame = pd.DataFrame([*rows, (99, "tea", "view")], columns=["user", "item", "kind"])
    model = daskrec.ItemKNN().fit(daskrec.read_log(frame, "user", "item", event="kind", purchase="buy"))
    assert model.recommend([99], n=1)["item"].tolist() == ["mug"]


def test_without_an_order_column_a_day_is_an_order_and_a_return_leaves_it():
    rows = [(1, 10, 1, "2025-01-01"), (1, 11, 1, "2025-01-01"), (1, 12, 1, "2025-01-02"), (1, 13, -1, "2025-01-03")]
    matrix = daskrec.pivot(daskrec.read_log(pd.DataFrame(rows), 0, 1, 2, time=3))
    assert orders_in(matrix) == [(1, [10, 11]), (1, [12])]


def test_views_never_count_as_purchases_unasked(shop):
    with pytest.raises(LogError, match="event='kind' and purchase='buy'"):
        daskrec.read_log(shop, "user", "item")
    with pytest.raises(LogError, match=r"No row is a purchase.*buy \("):
        daskrec.pivot(daskrec.read_log(shop, "user", "item", event="kind", purchase="bought"))
    with pytest.raises(SettingError, match="purchase="):
        daskrec.read_log(shop, "user", "item", event="kind")


@pytest.mark.parametrize(
    ("where", "items", "dropped"),
    [
        ({"status": "paid"}, [1, 2], {"status is not paid": 3}),
        ({"status": {"not": ["voided", None]}}, [1, 2, 5], {"status is voided or empty": 2}),
        (
            {"status": ["paid", "sent"], "test": False},
            [1, 5],
            {"status is not paid or sent": 2, "test is not false": 1},
        ),
        ({"store": 7}, [1, 4, 5], {"store is not 7": 2}),
    ],
)
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_where_keeps_rows_by_another_column(where, items, dropped, form, tmp_path):
    frame = pd.DataFrame(
        {
            "user": 1,
            "item": [1, 2, 3, 4, 5],
            "status": ["paid", " Ｐaid", "voided", None, "sent"],
            "test": [False, True, False, False, False],
            "store": [7.0, 8.0, None, 7.0, 7.0],
        }
    )
    getattr(frame, f"to_{form}")(path := tmp_path / f"log.{form}", index=False)
    log = daskrec.read_log(path, **daskrec.read_log(path, "user", "item", where=where).settings)
    assert log.frame["item"].compute().tolist() == items
    assert log.counts == (5, len(items), dropped)


def test_the_frame_has_the_events_and_the_orders(shop):
    frame = daskrec.read_log(shop, **COLUMNS).frame.compute()
    known = shop.dropna(subset="user")
    assert frame["event"].tolist() == known["kind"].str.lower().tolist()
    assert frame["order"].dropna().tolist() == known["order"].dropna().tolist()


@pytest.mark.parametrize("ignored", [["remove_from_cart"], list(WEIGHTS)])
def test_events_without_a_weight_are_no_steps_in_a_sequence(shop, ignored):
    settings = COLUMNS | {"time": "time", "event_weights": WEIGHTS | dict.fromkeys(ignored, 0.0)}
    users, items = np.repeat(np.arange(60), 80), np.tile(np.arange(80), 60)
    with_them, without = (
        daskrec.NextItem().fit(daskrec.read_log(rows, **settings)).predict(users, items)
        for rows in (shop, shop[~shop["kind"].isin(ignored)])
    )
    np.testing.assert_allclose(with_them, without, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("form", ["csv", "partitions", "arrow"])
@pytest.mark.parametrize("kinds", [("view", "buy"), ("buy", "view")])
def test_kinds_of_event_are_found_beyond_the_first_rows(kinds, form, tmp_path):
    frame = pd.DataFrame({"user": range(10_000), "item": 7, "event": np.repeat(kinds, 5000)})
    source = pa.table(frame) if form == "arrow" else tmp_path / "log"
    if form == "csv":
        frame.to_csv(source, index=False)
    elif form == "partitions":
        frame.to_parquet(source, partition_cols="event")
    with pytest.raises(LogError, match="event='event' and purchase='buy'"):
        daskrec.read_log(source, "user", "item")
    if form != "arrow":
        assert preview(source).suggested["purchase"] == ["buy"]
    assert daskrec.read_log(frame[:5000], "user", "item").counts.used == 5000


@pytest.mark.parametrize("kind", ["cart", "veiw"])
def test_a_weight_for_a_misspelt_kind_is_refused(shop, kind):
    with pytest.raises(SettingError, match="Did you mean"):
        daskrec.pivot(daskrec.read_log(shop, **COLUMNS, event_weights={kind: 0.9}))
    matrix = daskrec.pivot(daskrec.read_log(shop, **COLUMNS, event_weights={"share": 0.9}))
    with pytest.raises(SettingError, match="Did you mean"):
        matrix.with_event_weights({kind: 0.9})
    with pytest.raises(SettingError, match="a number from 0"):
        matrix.with_event_weights({"view": -1})
    assert matrix.with_event_weights({"View": 0.3}).facts.event_weights == WEIGHTS | {"view": 0.3}


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        (["t", "f"], True),
        ([1, 0], "true"),
        (["No", "Yes"], False),
        ([True, False], 1),
        (["01", "10"], 1),
        ([7, 70], "007"),
        (["0,00", "0,50"], 0),
        (["1.10", "1.1"], "1.10"),
        (["NULL", "2025-01-01"], None),
        ([0.0, 0.1 + 0.2], 0),
        (np.array([1234.56, np.nan], np.float32), 1234.56),
        ([np.nan, 1.5], None),
        ([Decimal("1.10"), Decimal("1.15")], 1.1),
        (pd.to_datetime(["2025-01-01", "2025-01-02"]), "2025-01-01"),
    ],
)
def test_where_finds_a_value_however_an_export_writes_it(cells, value, listed):
    frame = pd.DataFrame({"user": 1, "item": [1, 2], "column": cells})
    assert listed(daskrec.read_log(frame, "user", "item", where={"column": value})) == [(1, 1)]
    assert listed(daskrec.read_log(frame, "user", "item", where={"column": {"not": value}})) == [(1, 2)]


@pytest.mark.parametrize("status", ["paid", {"not": "voided"}])
def test_where_refuses_a_column_that_only_first_lines_fill(status, write, listed):
    path = write("Name,Email,Status,Sku\n#1,a,paid,tea\n#1,a,,mug\n#2,b,voided,tea\n#2,b,,ink\n#3,c,paid,pen\n")
    with pytest.raises(LogError, match="only the first line") as refusal:
        daskrec.read_log(path, "Email", "Sku", where={"Status": status})
    rows = pd.read_csv(path)
    exec(str(refusal.value).partition("first: ")[2], {"rows": rows})
    assert listed(daskrec.read_log(rows, "Email", "Sku", where={"Status": status})) == [
        ("a", "tea"),
        ("a", "mug"),
        ("c", "pen"),
    ]


def test_inspect_counts_the_orders_of_customers_and_of_guests(shop, columns):
    orders = expected_orders(shop)
    guests = sum(user == -1 for user, _ in orders)
    assert daskrec.inspect(daskrec.read_log(shop, **columns)).orders == {"all": len(orders), "guests": guests}
