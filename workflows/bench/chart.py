"""Draw the README's chart from rows that were saved with --json.

python -m workflows.bench.chart rows.jsonl docs/images/speed.png
"""

import json
import sys
from pathlib import Path


def main(rows_path: Path, out: Path) -> None:
    from matplotlib.figure import Figure

    latest = {row["job"]: row for row in map(json.loads, rows_path.read_text().splitlines()) if row["ratio"]}
    rows = sorted(latest.values(), key=lambda row: row["ratio"])
    figure = Figure(figsize=(8.5, 0.9 + 0.32 * len(rows)), dpi=110, layout="constrained")
    axes = figure.subplots()
    labels = [f"{row['job']}  ({row['peer']})" for row in rows]
    bars = axes.barh(labels, [row["ratio"] - 1 for row in rows], left=1, height=0.62, color="#2171b5")
    axes.bar_label(bars, [f"{row['ratio']:.1f}x" + ("" if row["equal"] else " *") for row in rows], padding=4)
    note = "" if all(row["equal"] for row in rows) else "\n* misses its aim for memory or for quality"
    axes.set(xscale="log", xlim=(1, 1.5 * rows[-1]["ratio"]), xlabel=f"Times as fast as the peer (log scale){note}")
    axes.set_xticks(ticks := [tick for tick in (1, 2, 5, 10, 20, 50) if tick < axes.get_xlim()[1]], map(str, ticks))
    axes.minorticks_off()
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(out)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
