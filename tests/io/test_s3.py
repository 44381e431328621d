"""A log in object storage, on a mock server."""

import gzip

import pandas as pd
import pytest

from daskrec.errors import LogError
from daskrec.ingest import read_features, read_log


def test_a_log_in_a_bucket(bucket, listed):
    fs, options = bucket.fs, bucket.options
    fs.pipe("shop/log/day=2024-01-30/a.parquet", pd.DataFrame({"u": [1], "i": [2]}).to_parquet())
    fs.pipe("shop/log/day=2024-01-31/b.csv.gz", gzip.compress(b"u,i\n3,4\n"))
    fs.pipe("shop/log/_SUCCESS", b"")
    for source in ("s3://shop/log", "s3://shop/log/", "s3://shop/log/*/*"):
        log = read_log(source, "u", "i", time="day", storage_options=options)
        assert listed(log) == [(1, 2, "2024-01-30T00:00:00"), (3, 4, "2024-01-31T00:00:00")]
    assert log.sources[0] == "s3://shop/log/day=2024-01-30/a.parquet"
    assert "hidden" not in repr(log) + str(log.settings)
    assert read_features("s3://shop/log", "u", ["i"], storage_options=options)["i"].to_dict() == {1: 2, 3: 4}

    fs.pipe("shop/log/day=2024-01-31/b.csv.gz", gzip.compress(b"u,i\n5,6\n"))
    with pytest.raises(LogError, match=r"b\.csv\.gz: the file has changed"):
        listed(log)
    with pytest.raises(LogError, match="no such file"):
        read_log("s3://shop/other", "u", "i", storage_options=options)


def test_a_delta_table_in_a_bucket_is_refused_by_any_path(bucket):
    bucket.fs.pipe("shop/lake/sales/_delta_log/0.json", b"{}")
    bucket.fs.pipe("shop/lake/sales/year=2025/a.parquet", pd.DataFrame({"u": [1], "i": [2]}).to_parquet())
    for path in ("lake", "lake/sales/year=2025", "lake/*/*/*.parquet", "lake/sales/year=2025/a.parquet"):
        with pytest.raises(LogError, match="s3://shop/lake/sales: this is a Delta table"):
            read_log(f"s3://shop/{path}", "u", "i", storage_options=bucket.options)
