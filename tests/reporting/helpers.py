import json
import socket
import time
from urllib.request import ProxyHandler, build_opener


def until(condition, seconds=60):
    """The first true result of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def fetch(url):
    with build_opener(ProxyHandler({})).open(url, timeout=30) as response:
        return response.read().decode()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def stage_rows(page):
    """The state of each stage that the page lists."""
    rows = page.locator("#stages").evaluate(
        "body => [...body.rows].map(row => [row.cells[0].innerText, row.classList[0]])"
    )
    return dict(rows)


def board(link):
    """The latest job's data."""
    news = json.loads(fetch(f"{link}.json"))
    return news["changes"][news["jobs"][-1]] if news["jobs"] else {"stages": []}


def last_charts(job):
    return list(job["charts"].values())[-1]


def settled(link, last):
    """The page's data, once the outermost stage `last` has ended."""

    def state():
        found = board(link)
        outermost = [stage for stage in found["stages"] if not stage["depth"]]
        return outermost and outermost[-1]["name"] == last and outermost[-1]["state"] != "running" and found

    return until(state)
