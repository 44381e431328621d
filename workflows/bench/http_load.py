"""`daskrec serve` under wrk on loopback, beside implicit's ALS with the same rules behind the same server."""

import json
import os
import statistics
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from workflows.bench.harness import Row, Run, benchmark
from workflows.bench.web_shop import CAP, WebShop, ask, serving

CONNECTIONS = 64
SECONDS = 3
VISITORS = 5000
PEERS = {"batched": "implicit, batched as well", "single": "implicit, a call for each request"}

# With a mean delay, each connection waits for an exponentially distributed time before its next request.
SCRIPT = """
local requests, turn = {}, 0
function init()
  for line in io.lines(os.getenv("REQUESTS")) do
    local is_body = line:sub(1, 1) == "{"
    requests[#requests + 1] = is_body and wrk.format("POST", "/recommend", nil, line) or wrk.format("GET", line)
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
local mean_delay = tonumber(os.getenv("MEAN_DELAY"))
if mean_delay > 0 then
  function delay() return -mean_delay * math.log(1 - math.random()) end
end
function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, failed)
end
"""


@dataclass(frozen=True)
class Load:
    """Requests a second, latencies in milliseconds, and the number of failed requests."""

    rate: float
    median: float
    p99: float
    failed: float


def _wrk(port: int, requests: Path, seconds: int = SECONDS, mean_delay: float = 0.0) -> Load:
    script = requests.with_suffix(".lua")
    script.write_text(SCRIPT)
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", str(script), f"http://127.0.0.1:{port}"]
    environment = os.environ | {"REQUESTS": str(requests), "MEAN_DELAY": str(mean_delay)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return Load(*map(float, done.stdout.splitlines()[-1].split()))


def _keeps_the_rules(port: int, shop: WebShop, bodies: list[dict[str, object]]) -> bool:
    rules = shop.rules()
    stock = set(rules["allow"])
    for body in bodies:
        places = ask(port, "/recommend", body)[1]["items"]
        items = [place["item"] for place in places]
        named = [place["name"] for place in places] == rules["names"][items].tolist()
        capped = rules["categories"][items].value_counts().max() <= CAP
        if not (len(items) == 10 and set(items) <= stock and named and capped):
            return False
    return True


@benchmark
def http(run: Run) -> Iterator[Row]:
    """One worker. A row's time is the inverse of the requests a second. WEB_SHOP names a folder to keep the models."""
    from workflows.bench import http_peer

    shop = WebShop.made_in(Path(os.environ.get("WEB_SHOP", run.work / "web-shop")))
    http_peer.train(shop)
    users, baskets = shop.visitors(VISITORS)
    kinds = {"customers": run.work / "customers.txt", "baskets": run.work / "baskets.txt"}
    kinds["customers"].write_text("".join(f"/recommend?user={user}\n" for user in users))
    kinds["baskets"].write_text("".join(json.dumps({"basket": basket}) + "\n" for basket in baskets))
    samples: list[dict[str, object]] = [{"user": user} for user in users[:20]]
    samples += [{"basket": basket} for basket in baskets[:20]]

    commands = {"ours": shop.command(shop.model)}
    commands |= {mode: ["-m", http_peer.__name__, str(shop.folder), mode] for mode in PEERS}
    full: dict[tuple[str, str], list[Load]] = {}
    half: dict[str, Load] = {}
    correct = {}
    for side, command in commands.items():
        with serving(command) as (port, _):
            correct[side] = _keeps_the_rules(port, shop, samples)
            for kind, requests in kinds.items():
                full[side, kind] = [_wrk(port, requests) for _ in range(run.repeats)]
                if side == "ours":
                    half[kind] = _at_half_load(port, requests, _median_rate(full[side, kind]))

    for kind in kinds:
        ours = full["ours", kind]
        for mode, peer in PEERS.items():
            theirs = full[mode, kind]
            failed = sum(load.failed for load in ours + theirs)
            kept = correct["ours"] and correct[mode]
            quality = f"{_median_rate(ours):,.0f} and {_median_rate(theirs):,.0f} a second, {failed:.0f} failed"
            quality += "" if kept else "; a rule was broken"
            seconds = [[1 / load.rate for load in loads] for loads in (ours, theirs)]
            yield Row(f"HTTP, {kind}", quality, kept and not failed, seconds[0], peer, seconds[1], 3)
        load = half[kind]
        quality = f"at {load.rate:,.0f} a second: median {load.median:.1f} ms, p99 {load.p99:.1f} ms"
        yield Row(f"HTTP, {kind}, half load", quality, load.p99 <= 4 * load.median and not load.failed)


def _median_rate(loads: list[Load]) -> float:
    return 1 / statistics.median(1 / load.rate for load in loads)


def _at_half_load(port: int, requests: Path, full_rate: float) -> Load:
    """A connection's cycle is its delay and its request's latency, which a short run measures first."""
    cycle = 1000 * CONNECTIONS / (full_rate / 2)
    latency = _wrk(port, requests, 1, cycle).median
    return _wrk(port, requests, 2 * SECONDS, max(cycle - latency, 1))
