"""The application, in this process."""

import asyncio
import json
import logging
import threading
from pathlib import Path

import fsspec
import httpx2
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

import daskrec
from daskrec.errors import SettingError
from daskrec.serving import create_app, schemas
from tests.samples import log_of, quick, shop

ROWS = shop().replace({"item": {"sku001": "sku,001"}})
ITEMS = sorted(ROWS["item"].unique())
RULES = {"allow": ITEMS[:50], "categories": {item: i % 6 for i, item in enumerate(ITEMS)}, "max_per_category": 3}
TOKEN = "a token of some length"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "model"
    quick("implicit-als").fit(log_of(ROWS)).save(path)
    return path


@pytest.fixture(scope="module")
def model(folder):
    return daskrec.load(folder)


def client_of(app, address="127.0.0.1"):
    return TestClient(app, "http://localhost", client=(address, 50000))


@pytest.fixture
def app(folder):
    return create_app(folder, RULES, check_every=0)


@pytest.fixture
def client(app):
    return client_of(app)


def items_of(response):
    assert response.status_code == 200, response.text
    return [place["item"] for place in schemas.ItemList(**response.json()).model_dump()["items"]]


def at_once(app, *calls):
    """Run coroutines that each take an asynchronous client."""

    async def run():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost") as client:
            return await asyncio.gather(*(call(client) for call in calls))

    return asyncio.run(run())


def test_a_request_narrows_the_rules_and_lifts_none(client, model):
    body = {"user": 1003, "n": 20, "allow": ITEMS[20:], "deny": ITEMS[20:24], "max_per_category": 2}
    rules = RULES | {"allow": ITEMS[24:50], "max_per_category": 2}
    expected = model.recommend([1003], 20, **rules)["item"].tolist()

    assert items_of(client.post("/recommend", json=body)) == expected
    assert items_of(client.get("/recommend", params=body)) == expected
    assert items_of(client.get("/recommend", params=body | {"deny": ",".join(ITEMS[20:24])})) == expected
    assert len(items_of(client.get("/recommend?n=50&max_per_category=9"))) == 18
    assert items_of(client.post("/recommend", json={"allow": []})) == []
    similar = items_of(client.get("/similar?item=sku010"))
    assert items_of(client.get(f"/similar?item=sku010&n=1&deny={similar[0]}")) == similar[1:2]


def test_an_id_with_a_comma_stays_whole(client):
    assert items_of(client.get("/recommend", params={"allow": "sku,001"})) == ["sku,001"]


def test_an_id_that_names_a_file_is_only_an_unknown_id(client):
    assert items_of(client.post("/recommend", json={"allow": [__file__]})) == []


@pytest.mark.parametrize(
    ("request_line", "body", "status", "cause"),
    [
        ("GET /recommend?n=0", None, 422, "n: "),
        ("GET /recommend?n=1001", None, 422, "1000"),
        ("GET /recommend?n=ten", None, 422, "n: "),
        ("GET /recommend?customer=1", None, 422, "no field 'customer'"),
        ("GET /recommend?user=1&user=2", None, 422, "more than once"),
        ("GET /recommend?user=", None, 422, "user: An id must be"),
        ("GET /recommend?user=%20", None, 422, "blank"),
        ("GET /recommend?user=01003", None, 422, "leading zeros"),
        ("GET /recommend?user=4.71E%2B12", None, 422, "rounded"),
        ("GET /recommend?user=%ff", None, 400, "UTF-8"),
        ("GET /recommend?deny=" + "x," * 9000, None, 414, "at most"),
        ("GET /similar", None, 422, "item: Field required"),
        ("GET /lists", None, 404, "routes"),
        ("DELETE /recommend", None, 405, "takes GET, HEAD, POST"),
        ("POST /recommend?n=3", "{}", 422, "in the body"),
        ("POST /recommend", "", 400, "JSON"),
        ("POST /recommend", "[" * 5000, 400, "JSON"),
        ("POST /recommend", '{"user": "\\ud800"}', 400, "JSON"),
        ("POST /recommend", "[1]", 422, "JSON object"),
        ("POST /recommend", '{"user": true}', 422, "user: An id must be"),
        ("POST /recommend", '{"n": true}', 422, "n: "),
        ("POST /recommend", '{"basket": "sku010"}', 422, "basket: "),
        ("POST /recommend", '{"basket": [[1]]}', 422, "basket: An id must be"),
        ("POST /recommend", '{"basket": {"sku010": NaN}}', 422, "basket: "),
        ("POST /recommend", '{"basket": {"sku010": 1e39}}', 422, "basket: "),
        ("POST /recommend", json.dumps({"basket": [1] * 1001}), 422, "at most 1000"),
        ("POST /recommend", json.dumps({"deny": [1] * 10_001}), 422, "at most 10000"),
        ("POST /recommend", " " * (schemas.MAX_BODY_BYTES + 1), 413, "at most"),
        ("POST /recommend", iter([b" " * schemas.MAX_BODY_BYTES, b"{}"]), 413, "at most"),
    ],
    ids=lambda value: f"{value!s:.30}" if isinstance(value, str | int | None) else "chunks",
)
def test_a_bad_request_is_told_why(client, request_line, body, status, cause):
    response = client.request(*request_line.split(), content=body)
    assert response.status_code == status
    assert cause in response.json()["error"]


@pytest.mark.parametrize("odd", [10**40, -(2**63), 2**63, "\x00", "é" * 256, "9" * 200, "1e+05", "-", "+1", "1.5", "."])
def test_no_id_makes_the_server_fail(client, odd):
    for body in {"user": odd}, {"user": 1003, "basket": [odd, 5]}, {"basket": {odd: -1}, "deny": [odd], "allow": [odd]}:
        assert client.post("/recommend", json=body).status_code in (200, 422)
    for route in "/similar", "/together":
        assert client.get(route, params={"item": odd}).status_code in (200, 422)


def test_waiting_requests_share_a_batch_in_which_a_bad_one_fails_alone(app, model, monkeypatch):
    bodies = [{"user": 1000 + i, "deny": ITEMS[i : i + 9]} for i in range(8)]
    bodies += [{"basket": ITEMS[3:6]}, {"user": 1001, "basket": ["sku040"]}, {}, {"user": 1001, "n": 2}]
    alone = [items_of(client_of(app).post("/recommend", json=body)) for body in bodies]
    sizes, top_many = [], daskrec.Recommender.top_many
    monkeypatch.setattr(daskrec.Recommender, "top_many", lambda *args: sizes.append(len(args[1])) or top_many(*args))

    bad, *good = at_once(app, *(lambda c, b=b: c.post("/recommend", json=b) for b in [{"user": "01003"}, *bodies]))
    assert bad.status_code == 422
    assert [items_of(response) for response in good] == alone
    assert max(sizes) > 1


def test_a_slow_query_does_not_block_health(app, monkeypatch):
    started, released = threading.Event(), threading.Event()

    def slow(self, visitors):
        started.set()
        assert released.wait(30)
        return [[]]

    async def health(client):
        await asyncio.to_thread(started.wait)
        response = await client.get("/health")
        released.set()
        return response

    monkeypatch.setattr(daskrec.Recommender, "top_many", slow)
    assert [one.status_code for one in at_once(app, lambda client: client.get("/recommend"), health)] == [200, 200]


def test_a_fault_of_ours_is_logged_without_ids(client, monkeypatch, caplog):
    monkeypatch.setattr(daskrec.Recommender, "top_many", lambda self, visitors: {}[visitors[0].user])
    assert client.get("/recommend?user=anna").status_code == 500
    (record,) = (record for record in caplog.records if record.name == "daskrec.serving")
    assert "KeyError" in record.message
    assert "anna" not in record.message


def test_without_a_token_only_this_machine_is_answered(app, folder):
    assert client_of(app, "192.0.2.1").get("/recommend").status_code == 403
    for host in "localhost:80", "127.0.0.1", "[::1]:8000":
        assert client_of(app, "::1").get("/recommend", headers={"host": host}).status_code == 200
    for host in "shop.example", "localhost.shop.example", "[", "":
        assert client_of(app).get("/health", headers={"host": host}).status_code == 421
    named = client_of(create_app(folder, hosts=["Shop.example"], check_every=0))
    assert named.get("/recommend", headers={"host": "shop.example:443"}).status_code == 200


def test_a_token_guards_all_but_the_status(folder):
    client = client_of(create_app(folder, token=TOKEN, check_every=0), "192.0.2.1")
    for route in "/recommend", "/similar?item=1", "/together?item=1", "/metrics", "/openapi.json":
        assert client.get(route, headers={"authorization": f"Bearer {TOKEN}", "host": "a.example"}).status_code == 200
        for header in "", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}", b"Bearer \xe9":
            assert client.get(route, headers={"authorization": header}).status_code == 401
    assert client.get("/health").json() == {"status": "ok"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"token": ""}, "at least 16"),
        ({"cors": ["*"]}, "any web page"),
        ({"cors": ["null"]}, "any web page"),
        ({"watch": None}, "must be a list"),
        ({"cors": "https://shop.example"}, "must be a list"),
        ({"watch": ["stock.csv"]}, "function"),
        ({"token": TOKEN, "check_access": False}, "would ignore"),
        ({"check_every": -1}, "check_every"),
    ],
)
def test_settings_that_cannot_work_are_refused(folder, options, cause):
    with pytest.raises(SettingError, match=cause):
        create_app(folder, **options)


def test_cors_headers_go_only_to_the_origins_that_were_named(client, folder):
    header, origin = "access-control-allow-origin", "https://shop.example"
    assert header not in client.get("/recommend", headers={"origin": origin}).headers
    sharing = client_of(create_app(folder, cors=[origin], token=TOKEN, check_every=0))
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization,content-type"}
    assert sharing.options("/recommend", headers=asking | {"origin": origin}).status_code == 200
    assert sharing.get("/health", headers={"origin": origin}).headers[header] == origin
    assert header not in sharing.get("/health", headers={"origin": "https://other.example"}).headers


def test_it_can_be_mounted_and_describes_its_routes(folder, model):
    app = create_app(folder, check_access=False, check_every=0)
    client = TestClient(Starlette(routes=[Mount("/lists", app)]))
    assert items_of(client.get("/lists/recommend?user=1003")) == model.recommend([1003])["item"].tolist()
    description = client.get("/lists/openapi.json").json()
    assert description["servers"] == [{"url": "/lists"}]
    assert {*description["paths"], "/openapi.json"} == {route.path for route in app.routes}


def test_metrics_count_requests_and_fallbacks(client):
    for url in "?user=1003&n=1", "?user=1004&n=1", "?user=1005&n=1", "?user=anna", "?n=0":
        client.get(f"/recommend{url}")
    text = client.get("/metrics").text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}

    assert values["daskrec_requests_total", "/recommend", "200"] == 4
    assert values["daskrec_requests_total", "/recommend", "422"] == 1
    assert values["daskrec_request_seconds_count", "/recommend"] == 5
    assert values["daskrec_fallback_share",] == 0.25
    assert 0 < values["daskrec_model_age_seconds",] < 3600
    assert "anna" not in text


def test_integer_ids_that_javascript_would_round_are_sent_as_text(tmp_path):
    rows = pd.DataFrame({"user": [1, 2, 2], "item": [7, 7, 2**53 + 1]})
    daskrec.Popular().fit(daskrec.read_log(rows, user="user", item="item")).save(tmp_path / "model")
    client = client_of(create_app(tmp_path / "model", check_every=0))
    assert items_of(client.get("/recommend")) == ["7", str(2**53 + 1)]


class Swapped:
    """A served folder and a stock file, which are checked only when a test says."""

    def __init__(self, place, model):
        self.model, self.stock = f"{place}/model", f"{place}/stock.csv"
        self.fs = fsspec.url_to_fs(place)[0]
        model.save(self.model)
        self.write_stock(ITEMS[10:20])
        self.app = create_app(self.model, self.rules, watch=[self.stock], check_every=0)
        self.client = client_of(self.app)

    def rules(self, model):
        return {"allow": daskrec.read_ids(self.stock), "n": 100}

    def write_stock(self, items):
        self.fs.pipe_file(self.stock, "\n".join(["item", *items]).encode())

    def checked(self):
        self.app.live.check()
        return self.client.get("/health").json(), set(items_of(self.client.get("/recommend")))


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr("daskrec.serving.live.SETTLING_SECONDS", 0)


def test_a_new_model_and_a_new_stock_file_are_swapped_in(anywhere, model, no_waiting):
    served = Swapped(anywhere, model)
    before = served.app.live.current
    assert served.checked()[1] == set(ITEMS[10:20])
    assert served.app.live.current is before

    served.write_stock(ITEMS[30:33])
    assert served.checked()[1] == set(ITEMS[30:33])
    daskrec.Popular().fit(model.fitted.matrix).save(served.model)
    health, items = served.checked()
    assert (health["status"], health["model"], items) == ("ok", "popular", set(ITEMS[30:33]))
    assert health["version"] != before.version


def test_the_old_model_goes_on_while_the_new_one_is_damaged(tmp_path, model, no_waiting, caplog):
    served = Swapped(str(tmp_path), model)
    daskrec.Popular().fit(model.fitted.matrix).save(served.model)
    file = next(Path(served.model).glob("data-*/whole-*"))
    whole = file.read_bytes()
    file.write_bytes(whole[:-1])
    served.write_stock(ITEMS[30:33])
    served.checked()
    health, items = served.checked()

    assert (health["status"], health["model"], items) == ("stale", "implicit-als", set(ITEMS[30:33]))
    assert "is damaged" in health["error"]
    assert caplog.text.count("is damaged") == 1
    assert "daskrec_model_stale 1" in served.client.get("/metrics").text
    file.write_bytes(whole)
    health, _ = served.checked()
    assert (health["status"], health["model"], health["error"]) == ("ok", "popular", None)


@pytest.mark.parametrize("fault", ["other ids", "gone"])
def test_the_old_rules_go_on_while_their_file_is_bad(tmp_path, model, no_waiting, caplog, fault):
    served = Swapped(str(tmp_path), model)
    served.write_stock(["anna", "bo"]) if fault == "other ids" else Path(served.stock).unlink()
    with caplog.at_level(logging.INFO):
        health, items = served.checked()

    assert (health["status"], items) == ("stale", set(ITEMS[10:20]))
    assert "stock.csv" in caplog.text
    assert "anna" not in caplog.text + health["error"]
    served.write_stock(ITEMS[2:5])
    health, items = served.checked()
    assert (health["status"], items) == ("ok", set(ITEMS[2:5]))


def test_a_file_that_grows_while_it_is_read_is_read_again(tmp_path, model, no_waiting, monkeypatch):
    served = Swapped(str(tmp_path), model)
    served.write_stock(ITEMS[30:32])
    read_ids, rest = daskrec.read_ids, [ITEMS[30:40]]

    def read_and_grow(path):
        ids = read_ids(path)
        if rest:
            served.write_stock(rest.pop())
        return ids

    monkeypatch.setattr(daskrec, "read_ids", read_and_grow)
    assert served.checked()[1] == set(ITEMS[30:40])
