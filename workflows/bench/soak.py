"""Keep `daskrec serve` under load while its model is replaced again and again.

python -m workflows.bench.soak --seconds 600 --swaps 20

Auto and ImplicitALS take turns in one folder. Every answer must be the API's list for the version that it names.
The exit status is 1 if a request fails, a list differs, a swap is missed or memory grows.
"""

import argparse
import math
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import daskrec
from workflows.bench.web_shop import WebShop, ask, serving

VISITORS = 100
CONNECTIONS = 8
GROWTH = 1.05  # of the last quarter's memory over the second quarter's, which still counts as flat
FEWEST_SWAPS = 7  # for each quarter of the run to see both models, which differ in size
PAUSE = 1.0  # seconds in which this process did not run, as when the machine was suspended


@dataclass(frozen=True)
class Answer:
    """`fits`: the models, 0 or 1, whose list this was. `version` is None for a request that failed."""

    began: float
    ended: float
    version: str | None
    fits: tuple[int, ...] = ()


class Soak:
    def __init__(self, shop: WebShop, folder: Path) -> None:
        other = shop.folder / "other-model"
        if not other.exists():
            daskrec.ImplicitALS(iterations=3).fit(shop.log()).save(other)
        self.models = [daskrec.load(shop.model), daskrec.load(other)]
        self.folder = folder
        users, baskets = shop.visitors(VISITORS)
        self.bodies: list[dict[str, Any]] = [{"user": user} for user in users]
        self.bodies += [{"basket": basket} for basket in baskets]
        self.bodies += [{"user": user, "basket": basket} for user, basket in zip(users, baskets, strict=True)]
        prepared = [model.prepare(**shop.rules()) for model in self.models]
        self.expected = [[recommender.top(**body) for recommender in prepared] for body in self.bodies]
        self.saved: dict[str, int] = {}  # which model each version is
        self.pauses: list[tuple[float, float]] = []
        self.memory: list[float] = []
        self.save(0)

    def save(self, which: int) -> None:
        model = self.models[which]
        model.save(self.folder)
        self.saved[model.fitted.lineage.versions[self.folder.resolve().as_posix()]] = which

    def request(self, port: int, number: int) -> Answer:
        index = number * 7 % len(self.bodies)  # mixes the three kinds
        began = time.monotonic()
        try:
            status, content = ask(port, "/recommend", self.bodies[index])
        except (OSError, HTTPException, ValueError):
            status, content = 0, {}
        if status != 200:
            return Answer(began, time.monotonic(), None)
        fits = tuple(which for which, items in enumerate(self.expected[index]) if _same(items, content["items"]))
        return Answer(began, time.monotonic(), content["version"], fits)

    def load(self, port: int, pid: int, seconds: float, rate: float, swaps: int) -> list[Answer]:
        """Requests go out at a steady rate, whether or not earlier ones were answered. A pause makes the run longer."""
        total = int(seconds * rate)
        swap_at = {total * (swap + 1) // (swaps + 1): swap + 1 for swap in range(swaps)}
        answers, savers = [], []
        with ThreadPoolExecutor(CONNECTIONS) as threads, suppress(KeyboardInterrupt):
            due = last = time.monotonic()
            for number in range(total):
                answers.append(threads.submit(self.request, port, number))
                if number in swap_at:
                    self.memory.append(_megabytes(pid))
                    savers.append(threading.Thread(target=self.save, args=[swap_at[number] % 2]))
                    savers[-1].start()
                due += 1 / rate
                time.sleep(max(due - time.monotonic(), 0))
                now = time.monotonic()
                if now - last > PAUSE + 1 / rate:
                    self.pauses.append((last, now))
                    due = now
                last = now
        for saver in savers:
            saver.join()
        self.memory.append(_megabytes(pid))
        print(f"{len(answers) / rate:.0f} s of load at {rate:g} requests a second")
        return [answer.result() for answer in answers]

    def report(self, answers: list[Answer]) -> bool:
        """Requests that a pause overlapped are checked like all others, and only left out of the latencies."""
        failed = sum(answer.version is None for answer in answers)
        wrong = sum(bool(answer.version) and self.saved.get(answer.version) not in answer.fits for answer in answers)
        missed = len(self.saved.keys() - {answer.version for answer in answers})
        undisturbed = [a for a in answers if not any(a.began < stop and a.ended > start for start, stop in self.pauses)]
        latencies = np.percentile([1000 * (a.ended - a.began) for a in undisturbed], [50, 99, 100])
        _, early, _, late = (max(quarter) for quarter in np.array_split(self.memory, 4))
        telling = sum(len(answer.fits) == 1 for answer in answers)
        print(f"{len(answers):,} requests: {failed} failed, and {wrong} were not the list of the version they named")
        print(f"{telling:,} of the lists differ between the two models")
        print(f"{len(self.saved) - 1} swaps, of which {missed} were never served")
        print("Latency: median {:.1f} ms, p99 {:.1f} ms, longest {:.0f} ms".format(*latencies))
        paused = sum(stop - start for start, stop in self.pauses)
        print(f"{len(self.pauses)} pauses of the client, {paused:.0f} s in all")
        print(f"Resident MB before each swap and at the end: {' '.join(f'{size:.0f}' for size in self.memory)}")
        print(f"The highest in the last quarter is {late / early:.3f} times that in the second")
        return not (failed or wrong or missed) and late <= GROWTH * early


def _same(expected: list[dict[str, Any]], found: list[dict[str, Any]]) -> bool:
    """Scores are float32, and their last digits depend on the other requests in a batch."""
    if [place | {"score": 0} for place in expected] != [place | {"score": 0} for place in found]:
        return False
    return all(math.isclose(a["score"], b["score"], rel_tol=1e-4) for a, b in zip(expected, found, strict=True))


def _megabytes(pid: int) -> float:
    server = psutil.Process(pid)
    return sum(process.memory_info().rss for process in [server, *server.children()]) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--swaps", type=int, default=20, help=f"at least {FEWEST_SWAPS}")
    parser.add_argument("--rate", type=float, default=30, help="requests a second")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--shop", type=Path, help="a folder that keeps the log and the models between runs")
    args = parser.parse_args()
    if args.swaps < FEWEST_SWAPS:
        parser.error(f"it takes at least {FEWEST_SWAPS} swaps to tell whether memory grows")
    with tempfile.TemporaryDirectory() as work:
        shop = WebShop.made_in(args.shop or Path(work, "shop"))
        soak = Soak(shop, Path(work, "served"))
        with serving([*shop.command(soak.folder), "--workers", str(args.workers)]) as (port, pid):
            answers = soak.load(port, pid, args.seconds, args.rate, args.swaps)
    sys.exit(0 if soak.report(answers) else 1)


if __name__ == "__main__":
    main()
