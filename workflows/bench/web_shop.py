"""What the benchmarks of `daskrec serve` share: a made-up shop of 30,000 products, and a server on loopback."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import daskrec
from daskrec.io.synthetic import purchases

ROWS, USERS, ITEMS = 1_000_000, 50_000, 30_000
IN_STOCK = 0.9
CATEGORIES = 300
CAP = 2


@dataclass(frozen=True)
class WebShop:
    """A folder with a log, a table of products, a stock list and the default model."""

    folder: Path

    @classmethod
    def made_in(cls, folder: Path) -> "WebShop":
        """A folder that has the shop already is used as it is."""
        shop = cls(folder)
        if shop.model.exists():
            return shop
        folder.mkdir(parents=True, exist_ok=True)
        purchases(ROWS, USERS, ITEMS, string_ids=True).write(folder / "log.parquet")
        model = daskrec.Auto().fit(shop.log())
        items = model.fitted.matrix.items
        rng = np.random.default_rng(0)
        categories = [f"aisle {number}" for number in rng.integers(0, CATEGORIES, len(items))]
        products = pd.DataFrame({"product_id": items, "category": categories, "name": "The product " + items})
        products.to_csv(folder / "products.csv", index=False)
        products[["product_id"]][rng.random(len(items)) < IN_STOCK].to_csv(folder / "stock.csv", index=False)
        model.save(shop.model)
        return shop

    @property
    def model(self) -> Path:
        return self.folder / "model"

    def log(self) -> daskrec.Log:
        columns = {"user": "customer_id", "item": "product_id", "value": "quantity", "time": "timestamp"}
        return daskrec.read_log(self.folder / "log.parquet", **columns)

    def rules(self) -> dict[str, Any]:
        products = pd.read_csv(self.folder / "products.csv", index_col="product_id")
        stock = pd.read_csv(self.folder / "stock.csv")["product_id"].tolist()
        return {"allow": stock, "categories": products["category"], "max_per_category": CAP, "names": products["name"]}

    def command(self, model: Path) -> list[str]:
        """`daskrec serve` with the same rules."""
        rules = ["--allow", str(self.folder / "stock.csv"), "--catalogue", str(self.folder / "products.csv")]
        rules += ["--names", "name", "--category", "category", "--max-per-category", str(CAP)]
        return ["-m", "daskrec", "serve", str(model), *rules]

    def visitors(self, count: int) -> tuple[list[str], list[list[str]]]:
        """Customers, each as likely as any other, and baskets of three things that one customer has bought."""
        log = pd.read_parquet(self.folder / "log.parquet", columns=["customer_id", "product_id"])
        users = log["customer_id"].drop_duplicates().sample(count, random_state=0)
        bought = log[log["customer_id"].isin(users)].groupby("customer_id").head(3)
        return users.tolist(), bought.groupby("customer_id")["product_id"].apply(list).tolist()


def ask(port: int, path: str, body: Any = None) -> tuple[int, Any]:
    """One request on a connection of its own, without any retry."""
    connection = HTTPConnection("127.0.0.1", port)
    try:
        connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body))
        response = connection.getresponse()
        return response.status, json.loads(response.read())
    finally:
        connection.close()


@contextmanager
def serving(arguments: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Run Python with these arguments and a free --port, until it is warm. Yields the port and the process's id."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([sys.executable, *arguments, "--port", str(port)]) as server:
        try:
            while not _is_healthy(port):
                if server.poll() is not None:
                    raise RuntimeError("The server did not start.")
                time.sleep(0.2)
            yield port, server.pid
        finally:
            server.terminate()


def _is_healthy(port: int) -> bool:
    with suppress(ConnectionError):
        return ask(port, "/health")[0] == 200
    return False
