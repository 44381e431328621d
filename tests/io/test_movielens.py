"""The MovieLens loader, against a server of the test's own."""

import gzip
import hashlib
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import daskrec
from daskrec.ingest.movielens import EDITIONS

CSV = {
    "ratings.csv": b"userId,movieId,rating,timestamp\r\n1,7,4.0,964982703\r\n2,9,2.0,964982704\r\n",
    "movies.csv": 'movieId,title,genres\r\n7,"Café, Le (1990)",Drama|War\r\n9,NA,War\r\n'.encode(),
}
FILES = {
    "100k": {
        "u.data": b"1\t7\t4\t964982703\n2\t9\t2\t964982704\n",
        "u.item": "7|Café, Le (1990)|01-Jan-1990||url|0|1|1\n9|NA||||0|0|1\n".encode("latin-1"),
        "u.genre": b"unknown|0\nDrama|1\nWar|2\n\n",
    },
    "1m": {
        "ratings.dat": b"1::7::4::964982703\n2::9::2::964982704\n",
        "movies.dat": "7::Café, Le (1990)::Drama|War\n9::NA::War\n".encode("latin-1"),
    },
    "20m": CSV,
    "25m": CSV,
    "latest-small": CSV,
}


class Publisher:
    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch, self.url = folder, monkeypatch, ""

    def publish(self, name, files=None):
        """Serve these files as an edition, and make theirs the checksum that is expected."""
        path = self.folder / f"ml-{name}.zip"
        with zipfile.ZipFile(path, "w") as archive:
            for file, content in (files or FILES[name]).items():
                archive.writestr(f"ml-{name}/{file}", content)
        facts = {"size": path.stat().st_size, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
        self.monkeypatch.setitem(EDITIONS, name, EDITIONS[name]._replace(**facts))
        return path


@pytest.fixture
def publisher(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    ours = Publisher(tmp_path_factory.mktemp("publisher"), monkeypatch)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=ours.folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        ours.url = f"http://127.0.0.1:{server.server_port}/"
        yield ours
        server.shutdown()


@pytest.mark.parametrize("name", EDITIONS)
def test_each_edition_is_fetched_once_and_read(publisher, tmp_path, name):
    served = publisher.publish(name)
    data = daskrec.fetch_movielens(name, tmp_path / "new", url=publisher.url)
    served.unlink()

    assert daskrec.fetch_movielens(f"ML-{name}", tmp_path / "new", url=publisher.url) == data
    assert list((tmp_path / "new").iterdir()) == [data.folder]
    rows = data.ratings.frame.compute()
    assert rows[["user", "item", "rating"]].to_numpy().tolist() == [[1, 7, 4], [2, 9, 2]]
    assert str(rows["time"].iloc[0]) == "2000-07-30 18:45:03"
    assert data.movies.to_dict("index") == {
        7: {"title": "Café, Le (1990)", "genres": "Drama|War"},
        9: {"title": "NA", "genres": "War"},
    }


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes().replace(b"964982703", b"964982709")), "checksum"),
        (lambda path: path.write_bytes(path.read_bytes() + bytes(3_000_000)), "checksum"),
        (lambda path: path.write_bytes(path.read_bytes()[:100]), "sent 100 bytes"),
        (lambda path: path.unlink(), "404.*save it as"),
    ],
)
def test_a_bad_download_leaves_nothing(publisher, tmp_path, damage, cause):
    damage(publisher.publish("100k"))
    with pytest.raises(daskrec.DaskrecError, match=cause):
        daskrec.fetch_movielens("100k", tmp_path, url=publisher.url)
    assert not list(tmp_path.iterdir())


def test_a_zip_put_there_by_hand_is_checked_and_kept(publisher, tmp_path):
    ours = publisher.publish("1m").rename(tmp_path / "ml-1m.zip")
    good = ours.read_bytes()
    ours.write_bytes(good[:-1])
    with pytest.raises(daskrec.DaskrecError, match=r"ml-1m\.zip has the SHA-256"):
        daskrec.fetch_movielens("1m", tmp_path, url=publisher.url)
    ours.write_bytes(good)
    assert len(daskrec.fetch_movielens("1m", tmp_path, url=publisher.url).movies) == 2
    assert ours.read_bytes() == good


def test_wrong_names_and_foreign_folders_are_refused(publisher, tmp_path):
    publisher.publish("100k")
    (tmp_path / "ml-100k").mkdir()
    (notes := tmp_path / "ml-100k" / "notes.txt").write_text("mine")
    wrong = [("2m", tmp_path, "100k, 1m"), ("100k", tmp_path, "has no u.data"), ("100k", notes, "Cannot write")]
    for name, folder, cause in [*wrong, ("100k", "memory://data", "local disk")]:
        with pytest.raises(daskrec.DaskrecError, match=cause):
            daskrec.fetch_movielens(name, folder, url=publisher.url)
    assert list(notes.parent.iterdir()) == [notes]


@pytest.mark.parametrize(
    ("name", "rows", "films"), [("100k", 100_000, 1682), ("1m", 487_650, 3883), ("latest-small", 100_836, 9742)]
)
def test_the_real_files_are_read(publisher, tmp_path, shared_data, name, rows, films):
    folder = shared_data / f"ml-{name}"
    files = {file: (folder / file).read_bytes() for file in EDITIONS[name].files if file != "ratings.dat"}
    if name == "1m":
        files["ratings.dat"] = gzip.decompress((folder / "ratings-first-487650.dat.gz").read_bytes())
    publisher.publish(name, files)
    data = daskrec.fetch_movielens(name, tmp_path, url=publisher.url)
    assert (len(data.ratings.frame), len(data.movies)) == (rows, films)
    assert data.movies.title[1] == "Toy Story (1995)"
    assert {"Animation", "Comedy"} < set(data.movies.genres[1].split("|"))
