"""Product pages and campaigns: their time beside the script that a user would write, and their worth on real shops."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import scipy.sparse
from threadpoolctl import threadpool_limits

import daskrec
from workflows.bench.factorisation import our_als
from workflows.bench.harness import COLUMNS, Row, Run, benchmark
from workflows.bench.pipeline import as_peer
from workflows.bench.shapes import log_of

N = 10
MOST_FOR_THE_PEER = 5000  # lists; its time for more is scaled up from these
NOVELTY = 5 / 6  # for which the weights are a square root
BESTSELLERS = 50
AUDIENCE = 200  # customers in each campaign
CAMPAIGNS = 100
# The settings were chosen on the four weeks from each of 2011-09-15, 2011-10-13, 2017-10-01 and 2017-11-01.
CUTS = {"online-retail": "2011-11-10", "complete-journey": "2017-12-01"}


def polars_together(rows: Any) -> Any:
    import polars as pl

    lines = rows.select("customer_id", "product_id", day=pl.col("timestamp").dt.date()).unique()
    pairs = lines.join(lines, on=["customer_id", "day"]).filter(pl.col("product_id") != pl.col("product_id_right"))
    counts = pairs.group_by("product_id", "product_id_right").len().filter(pl.col("len") >= 2)
    return counts.sort("len", descending=True).group_by("product_id").head(N).collect()


def polars_audience(rows: Any, items: list[Any]) -> Any:
    import polars as pl

    bought = pl.col("product_id").is_in(items).any()
    visits = pl.col("timestamp").dt.date().n_unique()
    users = rows.group_by("customer_id").agg(bought=bought, visits=visits)
    return users.top_k(1000, by=["bought", "visits"]).collect()


def pandas_segments(users: pd.DataFrame, items: pd.DataFrame) -> pd.DataFrame:
    amounts = users * items.sum()
    found = pd.DataFrame({"segment": amounts.idxmax(axis=1), "share": amounts.max(axis=1) / amounts.sum(axis=1)})
    found.attrs["leading"] = {
        name: list(items[name].nlargest(5).index) for name in found["segment"].value_counts().index
    }
    return found.dropna()


@benchmark
def pages(run: Run) -> Iterator[Row]:
    """Both sides start from data in memory: a fitted model, or a frame of the log's rows."""
    import polars as pl

    matrix = daskrec.pivot(run.read(value="quantity", time="timestamp"))
    rows = pl.from_arrow(pq.read_table(run.log, columns=[*COLUMNS.values(), "timestamp"])).lazy()
    popular = daskrec.Popular().fit(matrix)

    def together() -> pd.DataFrame:
        popular.fitted.cache.clear()
        return popular.bought_together().compute()

    some = list(matrix.items[np.argsort(-matrix.item_counts)[100:120]])
    nmf = daskrec.NMF(iterations=3).fit(run.amounts)
    als = our_als(64, 3).fit(run.amounts)
    with run.cluster():
        ours = {
            "together": run.time(together, together)[0],
            "audience": run.time(*[partial(popular.audience, some)] * 2)[0],
            "segments": run.time(*[lambda: nmf.segments().users.compute()] * 2)[0],
        }
        warm_up = partial(als.recommend, matrix.users[:300], novelty=NOVELTY)
        similar_seconds, similar = run.time(lambda: als.similar_items().compute(), warm_up)
        novel_seconds, novel = run.time(lambda: als.recommend_all(novelty=NOVELTY).compute())
    peers = {
        "together": ("Bought together, every item", "Polars", partial(polars_together, rows)),
        "audience": ("Audience for 20 items", "Polars", partial(polars_audience, rows, some)),
        "segments": ("Segments of every user", "pandas", partial(pandas_segments, nmf.user_factors, nmf.item_factors)),
    }
    for name, (job, peer, script) in peers.items():
        quality = "see pages-quality" if peer == "Polars" else "the same rule"
        yield Row(job, quality, True, ours[name], peer, run.time(script)[0], 1)

    def beside_implicit(job: str, seconds: list[float], found: pd.DataFrame, ask: Any, ids: pd.Index) -> Row:
        first = ids[:MOST_FOR_THE_PEER]
        with threadpool_limits(1, "blas"):
            theirs, expected = run.time(partial(ask, first))
        equal = np.allclose(found["score"][: len(expected)], expected["score"], rtol=1e-3, atol=1e-4)
        theirs = [one * len(ids) / len(first) for one in theirs]
        return Row(job, f"{'the same' if equal else 'other'} scores", equal, seconds, "implicit", theirs, 1)

    peer = as_peer(run, als)
    yield beside_implicit("Similar items, every item, k 64", similar_seconds, similar, peer.similar, run.amounts.items)
    buyers = run.amounts.item_counts
    weights = (1 + buyers / buyers[buyers > 0].mean()) ** -0.5
    peer.model.item_factors = (peer.model.item_factors * weights[:, None]).astype(np.float32)
    yield beside_implicit(
        "Lists with novelty, every user, k 64", novel_seconds, novel, peer.recommend, run.amounts.users
    )


@benchmark
def because(run: Run) -> Iterator[Row]:
    """Lists for everyone, with the reason for each place and without."""
    matrix = daskrec.pivot(run.read(value="quantity", time="timestamp"))
    for model in daskrec.Auto(), daskrec.ImplicitALS(), daskrec.RP3beta():

        def write(model: daskrec.Model = model, **options: Any) -> None:
            model.lists(**options).write(run.work / "lists")

        with run.cluster():
            model.fit(matrix)
            warm_up = partial(model.recommend, matrix.users[:5000], because=True)
            with_reasons, _ = run.time(partial(write, because=True), warm_up)
            plain, _ = run.time(write)
        yield Row(f"Lists with reasons, every user, {model.name}", "", True, with_reasons, "without", plain)


def periods(run: Run, shop: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A shop's rows before its cut, and those of the four weeks after."""
    rows = pd.read_parquet(log_of(shop, run.data, run.work))
    cut = pd.Timestamp(CUTS[shop])
    later = rows[rows["timestamp"] >= cut]
    return rows[rows["timestamp"] < cut], later[later["timestamp"] < cut + pd.Timedelta(days=28)]


def item_matrix(rows: pd.DataFrame, by: str, keys: pd.Index, items: pd.Index) -> Any:
    """A row for each of the `keys` of the column `by`, with a 1 for each of its known items."""
    cells = pd.DataFrame({"row": keys.get_indexer(rows[by]), "column": items.get_indexer(rows["product_id"])})
    cells = cells.query("row >= 0 and column >= 0").drop_duplicates()
    entries = np.ones(len(cells), np.float32), (cells["row"], cells["column"])
    return scipy.sparse.csr_array(entries, shape=(len(keys), len(items)))


def lists_by_counts(counts: Any, wanted: np.ndarray) -> np.ndarray:
    """(items, N): for each wanted item, the others that share the most orders with it, and −1 in an empty place."""
    lists = np.full((counts.shape[0], N), -1)
    for item in wanted:
        row = slice(*counts.indptr[item : item + 2])
        best = counts.indices[row][np.lexsort((counts.indices[row], -counts.data[row]))]
        best = best[best != item][:N]
        lists[item, : len(best)] = best
    return lists


def judge_together(model: daskrec.Model, train: pd.DataFrame, test: pd.DataFrame) -> dict[str, dict[str, float]]:
    """One item of each later order is the page, and a hit is a listed item that is in the rest of that order."""
    items = model.fitted.matrix.items
    past = item_matrix(train, "order", pd.Index(train["order"].unique()), items)
    orders = test.drop_duplicates("order")
    later = item_matrix(test, "order", pd.Index(orders["order"]), items)
    has_others = np.diff(later.indptr) > 1
    later = later[has_others]
    viewed = later.indices[later.indptr[:-1] + np.random.default_rng(0).integers(np.diff(later.indptr))]
    owners, customers = pd.factorize(orders["customer_id"][has_others])
    bought_before = item_matrix(train, "customer_id", customers, items)

    counts = (past.T @ past).tocsr()
    counts.sort_indices()
    sales = counts.diagonal()
    lists = {"daskrec": np.full((len(items), N), -1), "counts": lists_by_counts(counts, np.unique(viewed))}
    ours = model.bought_together(items, N)
    lists["daskrec"][items.get_indexer(ours["item"]), ours["rank"] - 1] = items.get_indexer(ours["other"])

    bestsellers = np.argsort(-sales)[:BESTSELLERS]
    figures = {}
    for name, table in lists.items():
        shown = table[viewed]
        hits = (later[np.arange(len(shown)).repeat(N), shown.ravel()].reshape(shown.shape) > 0) & (shown >= 0)
        is_new = bought_before[owners.repeat(N), shown.ravel()].reshape(shown.shape) == 0
        is_bestseller = np.isin(shown, bestsellers)
        first, second = (shown[:, places].ravel() for places in np.triu_indices(N, 1))
        alike = counts[first, second] / np.sqrt((sales[first] + 10) * (sales[second] + 10)) > 0.3
        figures[name] = {
            "hit rate": hits.any(axis=1).mean(),
            "precision": hits.mean(),
            "precision on new items": (hits & is_new).mean(),
            "hit rate beyond bestsellers": (hits & ~is_bestseller).any(axis=1).mean(),
            "bestsellers' share": is_bestseller.sum() / (shown >= 0).sum(),
            "pairs of variants in a list": (alike & (second >= 0)).sum() / len(shown),
        }
    return figures


def judge_audiences(model: daskrec.Model, train: pd.DataFrame, test: pd.DataFrame) -> Iterator[tuple[str, Any, Any]]:
    """For each kind of campaign: the share of each audience that bought, from daskrec and from the baseline."""
    visits = train.assign(day=train["timestamp"].dt.floor("D")).groupby("customer_id")["day"].nunique()
    recent = train[train["timestamp"] > train["timestamp"].max() - pd.Timedelta(days=28)]
    selling = recent.groupby("product_id")["customer_id"].nunique().nlargest(1000).index
    chosen = np.random.default_rng(0).choice(selling, CAMPAIGNS, replace=False).tolist()
    before, after = (
        rows[rows["product_id"].isin(chosen)].groupby("product_id")["customer_id"].unique() for rows in (train, test)
    )
    for kind, new in ("any customer", False), ("first-time buyers", True):
        shares = []
        for item in chosen:
            had = visits.index.isin(before[item])
            baseline = (visits[~had] if new else visits + 10**6 * had).nlargest(AUDIENCE).index
            ours = model.audience([item], AUDIENCE, exclude_seen=new)["user"]
            shares.append([users.isin(after.get(item, [])).mean() for users in (ours, baseline)])
        yield kind, *np.transpose(shares)


@benchmark
def pages_quality(run: Run) -> Iterator[Row]:
    """Bought-together lists and audiences, judged on the four weeks after each shop's cut."""
    for shop in CUTS:
        train, test = periods(run, shop)
        model = daskrec.Popular().fit(
            daskrec.read_log(train, **COLUMNS, value="quantity", time="timestamp", order="order")
        )
        ours, plain = judge_together(model, train, test).values()
        quality = "; ".join(f"{name} {ours[name]:.4f} against {plain[name]:.4f}" for name in ours)
        aim = "hit rate beyond bestsellers"
        yield Row(f"Bought together, {shop}", quality, ours[aim] > plain[aim], peer="co-occurrence counts")
        for kind, mine, theirs in judge_audiences(model, train, test):
            margin = 1.96 * np.std(mine - theirs, ddof=1) / np.sqrt(len(mine))
            quality = f"bought: {mine.mean():.2%} against {theirs.mean():.2%}, difference ± {margin:.2%}"
            yield Row(
                f"Audience, {shop}, {kind}", quality, mine.mean() > theirs.mean(), peer="bought before, most visits"
            )
