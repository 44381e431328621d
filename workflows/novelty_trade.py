"""Plot what novelty costs in accuracy and gains in reach, on two real shops.

python -m workflows.novelty_trade --out docs/images/novelty.png
"""

import argparse
import os
import tempfile
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import daskrec
from workflows.bench.harness import COLUMNS
from workflows.bench.pages import CUTS
from workflows.bench.shapes import log_of

LEVELS = 0, 1 / 3, 2 / 3, 1


def trade(model: daskrec.Model, test: daskrec.Interactions) -> pd.DataFrame:
    """For each level of novelty: NDCG@10 on new products, the products listed, and the 20 commonest's share."""
    rows = []
    for novelty in LEVELS:
        places = model.recommend_all(novelty=novelty)["item"].compute().value_counts(normalize=True)
        ndcg = daskrec.evaluate(model, test, metrics="ndcg", novelty=novelty).metrics["ndcg"]
        rows.append({"novelty": novelty, "ndcg": ndcg, "products": len(places), "top_20": places.iloc[:20].sum()})
    return pd.DataFrame(rows)


def plot(trades: dict[str, pd.DataFrame]) -> Figure:
    figure = Figure((9, 3.6), layout="constrained")
    for axes, (shop, table) in zip(figure.subplots(1, len(trades)), trades.items(), strict=True):
        axes.plot(table["products"], table["ndcg"], marker="o")
        for row in table.itertuples():
            label = f"{row.novelty:.2g}"
            axes.annotate(label, (row.products, row.ndcg), (5, 6), textcoords="offset points")
        axes.set(
            title=f"{shop.replace('-', ' ').title()}, by novelty",
            xlabel="Products that are on any list",
            ylabel="NDCG@10",
        )
        axes.set_xlim(0, 1.12 * table["products"].max())
        axes.set_ylim(0, 1.15 * table["ndcg"].max())
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=os.environ.get("DASKREC_DATA", "../shared/data"))
    parser.add_argument("--out", type=Path, default="novelty.png")
    args = parser.parse_args()
    trades = {}
    with tempfile.TemporaryDirectory() as work:
        for shop, cut in CUTS.items():
            rows = pd.read_parquet(log_of(shop, args.data, Path(work)))
            train, test = (
                daskrec.pivot(daskrec.read_log(part, **COLUMNS, value="quantity", time="timestamp"))
                for part in (rows[rows["timestamp"] < cut], rows[rows["timestamp"] >= cut])
            )
            trades[shop] = trade(daskrec.Auto().fit(train), test)
            print(f"{shop}, {train.shape[1]:,} products\n{trades[shop].to_string(index=False)}")
    plot(trades).savefig(args.out, dpi=110)


if __name__ == "__main__":
    main()
