"""Which files a source stands for, and what they are called."""

import io
import os
import threading
import traceback
import zipfile
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import fsspec
import numpy as np
import pandas as pd
import pytest

from daskrec.errors import LogError
from daskrec.ingest import read_features, read_log
from daskrec.ingest.files import list_files
from daskrec.storage.urls import without_secrets

MARKERS = {"Delta": "_delta_log/0.json", "Iceberg": "metadata/v1.metadata.json", "Hudi": ".hoodie/hoodie.properties"}


def parquet(user=1):
    return pd.DataFrame({"u": [user], "i": [2]}).to_parquet()


def put(url, content):
    with fsspec.open(url, "wb") as file:
        file.write(content)


@pytest.fixture(params=["disk", "memory"])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else f"memory://{uuid4().hex}"


@pytest.fixture
def server(tmp_path):
    """Serves tmp_path, and like many simple servers it ignores range requests."""
    pytest.importorskip("aiohttp")
    httpd = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    yield f"127.0.0.1:{httpd.server_port}"
    httpd.shutdown()
    httpd.server_close()


@pytest.mark.parametrize("name", MARKERS)
def test_a_table_with_a_log_of_its_own_is_refused_by_any_path(name, root):
    put(f"{root}/sales/{MARKERS[name]}", b"{}")
    put(f"{root}/sales/data/year=2025/0.parquet", parquet())
    paths = ["", "sales", "sales/data", "sales/data/year=*", "*/*/*/*.parquet", "sales/data/year=2025/0.parquet"]
    if name != "Hudi" and "://" not in root:
        paths.remove("sales")  # which the table's own library reads
    for path in paths:
        with pytest.raises(LogError, match=f"sales: this is an? {name} table"):
            read_log(f"{root}/{path}", "u", "i")
    with pytest.raises(LogError, match=name):
        read_features([f"{root}/{paths[-1]}"], "u")


def test_a_table_is_refused_through_a_link_and_on_a_server(write, tmp_path, server):
    write("{}", "sales/_delta_log/0.json")
    partition = write(parquet(), "sales/year=2025/0.parquet").parent
    sources = [f"http://{server}/sales/year=2025/0.parquet"]
    if os.name != "nt":  # where a link takes a privilege
        (tmp_path / "latest").symlink_to(partition)
        sources.append(tmp_path / "latest")
    for source in sources:
        with pytest.raises(LogError, match="Delta"):
            read_log(source, "u", "i")


def test_files_beside_a_table_are_read(root, listed):
    put(f"{root}/sales/_delta_log/0.json", b"{}")
    put(f"{root}/metadata/about.json", b"{}")
    put(f"{root}/export/0.parquet", parquet())
    put(f"{root}/sales/export.csv", b"u,i\n3,4\n")
    assert listed(read_log([f"{root}/export", f"{root}/sales/export.csv"], "u", "i")) == [(1, 2), (3, 4)]


def test_only_files_are_clutter_by_their_ending(root, listed):
    folders = ["license", "shop.md", "site=shop.de", "site=shop.md", "site=shop.pdf"]
    for user, folder in enumerate(folders):
        put(f"{root}/{folder}/q1.csv", f"u,i\n{user},2\n".encode())
        put(f"{root}/{folder}/q1.csv.metadata", bytes(range(64)))
        put(f"{root}/{folder}/notes.md", b"About")
    for source in (root, f"{root}/*", f"{root}/*/*"):
        assert [user for user, _ in listed(read_log(source, "u", "i"))] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("https://ann:secret@host:8080/a.csv?X-Amz-Signature=ab/c%3D&x=1#f", "https://host:8080/a.csv"),
        ("https://token@host/a.csv?secret", "https://host/a.csv"),
        ("https://host/a.csv?login=ann@shop&sig=1", "https://host/a.csv"),
        ("s3://key:se/cr@et@shop/a.csv", "s3://shop/a.csv"),
        ("az://shop/a.csv?sv=1&sig=2", "az://shop/a.csv"),
        ("zip://a.csv::simplecache::ftp://ann:secret@host/b.zip", "zip://a.csv::simplecache::ftp://host/b.zip"),
        ("403, url='https://host/a?sig=1', try again", "403, url='https://host/a', try again"),
        ("abfs://shop@account.dfs.core.windows.net/a.csv", None),
        ("http://host:80/ann@shop.csv", None),
        ("s3://shop/202?/day=*/part-?.csv", None),
        ("/data/what?a=b.csv", None),
    ],
)
def test_urls_lose_their_secrets_and_nothing_else(given, shown):
    assert without_secrets(given) == (shown or given)


def test_no_name_or_error_holds_a_secret(server, write, listed):
    write("u,i\n1,2\n", "a.csv")
    write(parquet()[:-9], "broken.parquet")
    login, query = f"http://ann:SECRET@{server}", "?sig=SECRET/x=SECRET/y"
    for chain in ("", "simplecache::"):
        log = read_log(f"{chain}{login}/a.csv{query}", "u", "i")
        assert listed(log) == [(1, 2)]
        assert log.sources[0].endswith(f"http://{server}/a.csv")
        assert "SECRET" not in repr((log.sources, log.stamps, log.settings, log.partitions))
    for name in ("absent.csv", "broken.parquet"):
        with pytest.raises(LogError, match=name) as caught:
            read_log(f"{login}/{name}{query}", "u", "i")
        assert "SECRET" not in "".join(traceback.format_exception(caught.value))


def test_members_of_two_archives_are_two_files(write, listed):
    urls = []
    for user in (1, 2):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr("log.csv", f"u,i\n{user},9\n")
        urls.append(f"zip://log.csv::{write(buffer.getvalue(), f'{user}.zip')}")
    log = read_log(urls, "u", "i")
    assert listed(log) == [(1, 9), (2, 9)]
    assert list(log.sources) == urls


def test_a_server_without_range_requests_is_named_as_the_cause(server, write, whole):
    users = np.random.default_rng(0).integers(10**9, size=20_000)
    write(pd.DataFrame({"u": users, "i": 1}).to_parquet(), "a.parquet")
    with pytest.raises(LogError, match=r"does not answer range requests.*simplecache::"):
        read_log(f"http://{server}/a.parquet", "u", "i")
    assert len(whole(read_log(f"simplecache::http://{server}/a.parquet", "u", "i"))) == len(users)


def test_quotes_around_an_etag_are_no_change(write, monkeypatch):
    (file,) = list_files(write("u,i\n"))
    monkeypatch.setattr(file.fs, "info", lambda path: {"size": file.size, "etag": '"0x1"'})
    replace(file, version=(("etag", "0x1"),)).require_unchanged()
    with pytest.raises(LogError, match="has changed"):
        replace(file, version=(("etag", "0x2"),)).require_unchanged()
