"""The public data sets load as they are, with the counts that their publishers give."""

import numpy as np
import pytest

from daskrec.ingest import read_features, read_log, read_table

TIMED = {"user": 0, "item": 1, "rating": 2, "time": 3}
RATED = {"user": 0, "item": 1, "rating": 2}


@pytest.mark.parametrize(
    ("path", "columns", "counts"),
    [
        ("ml-100k/u.data", TIMED, (100_000, 943, 1682)),
        ("ml-100k/u1.*", TIMED, (100_000, 943, 1682)),
        ("ml-100k/ua.test", TIMED, (9430, 943)),
        ("ml-1m/ratings.csv", {"user": "userId", "item": "movieId", "rating": "rating"}, (1_000_209, 6040, 3706)),
        ("ml-1m/ratings-first-487650.dat.gz", TIMED, (487_650, 2999)),
        ("ml-1m-ncf/ml-1m.train.rating", RATED, (994_169, 6040, 3704)),
        ("ml-1m-ncf/ml-1m.test.rating", TIMED, (6040, 6040)),
        ("ml-latest-small/ratings.csv", TIMED, (100_836, 610, 9724)),
        ("superstore", {"user": "Customer ID", "item": "Product ID", "time": "Order Date"}, (9994, 793, 1862)),
    ],
)
def test_logs(path, columns, counts, shared_data, whole):
    rows = whole(read_log(shared_data / path, **columns))
    assert (len(rows), len(rows.users.unique()), len(rows.items.unique()))[: len(counts)] == counts


def test_online_retail(shared_data, whole):
    folder = shared_data / "online-retail" / "by-day"
    rows = whole(read_log(folder, "CustomerID", "StockCode", "Quantity", time="InvoiceDate"))
    assert (rows.read, rows.dropped, len(rows.users.unique())) == (541_909, {"no user": 135_080}, 4372)
    assert str(rows.times.view("datetime64[us]").max()).startswith("2011-12-09")
    rows = whole(read_log(folder, "InvoiceNo", "StockCode", "Quantity"))
    assert (len(rows.items.unique()), np.count_nonzero(rows.values < 0)) == (4070, 10_624)


@pytest.mark.parametrize(
    ("path", "count"),
    [
        ("ml-100k/u.item", 1682),
        ("ml-100k/u.user", 943),
        ("ml-100k/u.genre", 19),
        ("ml-1m/movies.dat", 3883),
        ("ml-1m/users.dat", 6040),
        ("ml-1m-ncf/ml-1m.test.negative", 6040),
        ("ml-latest-small/movies.csv", 9742),
        ("ml-latest-small/links.csv", 9742),
    ],
)
def test_features(path, count, shared_data):
    encoding = "latin-1" if path in ("ml-100k/u.item", "ml-1m/movies.dat") else None
    assert len(read_features(shared_data / path, id=0, encoding=encoding)) == count


def test_other_tables(shared_data):
    assert len(read_table(shared_data / "ml-latest-small" / "tags.csv")) == 3683
    assert read_table(shared_data / "superstore")["Postal Code"].null_count == 11
    titles = read_features(shared_data / "ml-100k" / "u.item", id=0, encoding="latin-1")["1"]
    assert titles.str.contains("é").any()
