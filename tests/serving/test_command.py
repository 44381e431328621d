"""The real command, on loopback. One server process takes every model in turn."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from http.client import HTTPResponse

import httpx2
import pandas as pd
import pytest

import daskrec
from daskrec import cli
from daskrec.errors import SettingError
from daskrec.registry import MODELS
from tests.samples import log_of, quick, shop

ROWS = shop()
ITEMS = sorted(ROWS["item"].unique())
PRODUCTS = pd.DataFrame({"item": ITEMS, "aisle": [f"a{i % 5}" for i in range(len(ITEMS))]}).set_index("item")
PRODUCTS["title"] = "Thé " + PRODUCTS.index
RULES = {"allow": ITEMS[3:], "categories": PRODUCTS["aisle"], "max_per_category": 2, "names": PRODUCTS["title"]}
TOKEN = "a-token-of-some-length"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")


def eventually(condition):
    deadline = time.monotonic() + 180  # the first run compiles
    while time.monotonic() < deadline:
        with suppress(httpx2.ConnectError):
            if found := condition():
                return found
        time.sleep(0.02)
    raise TimeoutError


@contextmanager
def serving(folder, *options, token=""):
    """Yields the process and a client. Its log is in the folder."""
    command = [sys.executable, "-m", "daskrec", "serve", str(folder / "model"), "--port", "0", *options]
    log = folder / "log.txt"
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, env=os.environ | {"DASKREC_TOKEN": token})

    def address():
        assert process.poll() is None, log.read_text()
        return re.search(r"http://127.0.0.1:\d+", log.read_text())

    try:
        limits = httpx2.Limits(max_keepalive_connections=0)
        with httpx2.Client(base_url=eventually(address)[0], trust_env=False, timeout=60, limits=limits) as client:
            eventually(lambda: client.get("/health").is_success)
            yield process, client
    finally:
        process.terminate()
        process.wait(60)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    daskrec.Popular().fit(log_of(ROWS)).save(folder / "model")
    PRODUCTS.to_csv(folder / "products.csv")
    (folder / "stock.csv").write_text("\n".join(["item", *RULES["allow"]]))
    return folder


@pytest.fixture(scope="module")
def server(folder):
    options = ["--allow", str(folder / "stock.csv"), "--catalogue", str(folder / "products.csv"), "--names", "title"]
    options += ["--category", "aisle", "--max-per-category", "2", "-n", "6", "--check-every", "0.05"]
    with serving(folder, *options) as (_, client):
        yield client


def assert_same(response, query, column="item"):
    """The route gives the API's list, or the API's reason why this model has none."""
    try:
        expected = query()
    except SettingError as error:
        assert (response.status_code, response.json()) == (422, {"error": str(error)})
        return
    assert response.status_code == 200, response.text
    places = response.json()["items"]
    assert [place["item"] for place in places] == expected[column].tolist()
    assert [place["score"] for place in places] == pytest.approx(expected["score"].tolist(), rel=1e-4, abs=1e-6)
    for field in {"rank", "source", "name", "orders"} & set(expected.columns):
        assert [place[field] for place in places] == expected[field].tolist()


@pytest.mark.parametrize("name", MODELS)
def test_every_route_agrees_with_the_api(server, folder, name):
    model = quick(name).fit(log_of(ROWS, "rating" if name == "explicit-als" else "value"))
    model.save(folder / "model")
    version = json.loads((folder / "model" / "daskrec.json").read_text())["data"]
    eventually(lambda: (now := server.get("/health").json())["version"] == version or now["error"])
    basket, rules = {"sku010": 5, "sku031": 2}, RULES | {"n": 6}

    health = server.get("/health").json()
    assert (health["error"], health["model"], health["version"]) == (None, name, version)
    assert_same(server.get("/recommend?user=1003"), lambda: model.recommend([1003], **rules))
    assert_same(server.get("/recommend?user=anna&n=3"), lambda: model.recommend(["anna"], **rules | {"n": 3}))
    assert_same(
        server.post("/recommend", json={"basket": basket}),
        lambda: model.recommend_for(basket, deny=list(basket), **rules),
    )
    assert_same(
        server.post("/recommend", json={"user": 1003, "basket": basket, "deny": ["sku045"]}),
        lambda: model.recommend_for(basket, user=1003, deny=["sku045"], **rules),
    )
    assert_same(server.get("/similar?item=sku010"), lambda: model.similar_items(["sku010"], **rules), "similar")
    assert_same(server.get("/together?item=sku010"), lambda: model.bought_together(["sku010"], **rules), "other")
    assert f'daskrec_model_info{{model="{name}",version="{version}"}} 1' in server.get("/metrics").text
    assert "/recommend" in server.get("/openapi.json").json()["paths"]


def test_the_stock_file_is_followed_and_the_log_has_no_ids(server, folder):
    (folder / "stock.csv").write_text("item\nsku020\n")
    eventually(lambda: [one["item"] for one in server.get("/recommend?user=anna").json()["items"]] == ["sku020"])
    (folder / "stock.csv").write_text("\n".join(["item", *RULES["allow"]]))
    eventually(lambda: len(server.get("/recommend").json()["items"]) == 6)
    assert server.get("/health", headers={"host": "shop.example"}).status_code == 421
    assert not re.search("anna|sku0", (folder / "log.txt").read_text())


@pytest.mark.parametrize(
    ("sent", "status", "cause"),
    [
        (b"GET /recommend?user=" + b"x" * 70_000 + b" HTTP/1.1\r\nHost: localhost\r\n\r\n", 414, "at most"),
        (b"GET /health HTTP/1.1\r\nHost: localhost\r\nCookie: " + b"x" * 600_000, 431, "at most"),
        (b"GET /recommend?user=anna lee HTTP/1.1\r\nHost: localhost\r\n\r\n", 400, "percent-encoded"),
        (
            b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n"
            b"Content-Length: 2\r\n\r\n{}",
            400,
            "Set the client to HTTP/1.1",
        ),
    ],
    ids=["long URL", "endless header", "space", "upgrade"],
)
def test_what_uvicorn_cannot_pass_on_is_refused_in_json(server, sent, status, cause):
    with socket.create_connection(("127.0.0.1", server.base_url.port), timeout=10) as connection:
        with suppress(ConnectionError):  # the refusal does not wait for the rest
            connection.sendall(sent)
        response = HTTPResponse(connection)
        response.begin()
        assert response.status == status
        assert cause in json.loads(response.read())["error"]


@posix_only
def test_workers_add_up_their_metrics_and_finish_their_requests_at_sigterm(tmp_path):
    daskrec.Popular().fit(log_of(ROWS)).save(tmp_path / "model")
    with serving(tmp_path, "--workers", "2", token=TOKEN) as (process, client):
        eventually(lambda: (tmp_path / "log.txt").read_text().count("Serving") == 2)
        assert client.get("/recommend").status_code == 401
        client.headers["authorization"] = f"Bearer {TOKEN}"
        for _ in range(20):
            client.get("/recommend")
        assert 'daskrec_requests_total{route="/recommend",status="200"} 20' in client.get("/metrics").text

        with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60) as connection:
            head = f"POST /recommend HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
            connection.sendall(f"{head}Content-Length: 2\r\nExpect: 100-continue\r\n\r\n".encode())
            assert b"100 Continue" in connection.recv(1000)
            process.terminate()
            time.sleep(1.5)  # the supervisor passes the signal on within half a second
            connection.sendall(b"{}")
            answer = connection.makefile("rb").read()
        assert answer.startswith(b"HTTP/1.1 200")
        assert len(json.loads(answer.partition(b"\r\n\r\n")[2])["items"]) == 10
        assert process.wait(60) == 0


def refusal(monkeypatch, capsys, *words, token=""):
    monkeypatch.setenv("DASKREC_TOKEN", token)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setattr(sys, "argv", ["daskrec", "serve", *map(str, words)])
    with pytest.raises(SystemExit, match="1"):
        cli.main()
    return capsys.readouterr().err


def test_it_refuses_to_leave_loopback_without_a_token(folder, monkeypatch, capsys):
    monkeypatch.setattr("daskrec.serving.server.bind", lambda *_: pytest.fail("it would have listened"))
    assert "DASKREC_TOKEN" in refusal(monkeypatch, capsys, folder / "model", "--host", "0.0.0.0", token=" ")


def test_a_port_that_is_taken_is_named(folder, monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in refusal(monkeypatch, capsys, folder / "model", "--port", port)


@pytest.mark.parametrize("workers", ["1", "2"])
def test_it_ends_if_there_is_no_model(tmp_path, workers):
    command = [sys.executable, "-m", "daskrec", "serve", str(tmp_path), "--port", "0", "--workers", workers]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert done.returncode == 1
    assert "is not a saved model" in done.stderr
    assert "Traceback" not in done.stderr
