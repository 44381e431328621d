"""What Auto chose and how it scored, in plain text."""

import textwrap
from typing import Any

import numpy as np

from daskrec.kernels.events import DAY
from daskrec.models.fitted import Fitted
from daskrec.models.item_to_item.knn import ItemKNN
from daskrec.selection.auto.parts import FACTORS, NEIGHBOURS

WIDTH = 79
HEADINGS = {"new": "new products", "any": "with repeats", "rmse": "RMSE"}


def summary(fitted: Fitted) -> str:
    facts = fitted.named.facts
    report, labels = facts["report"], _labels(facts)
    shares = sorted(facts["shares"].items(), key=lambda share: -share[1])
    blend = ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= 0.005)
    sentences = [_validated(report), f"Settings: {_settings(facts)}."]
    if blend:
        sentences.append(f"Blend: {blend}.")
    for kind, name in report.get("kept", {}).items():
        sentences.append(f"“{labels[name]}” clearly beat the blend ({HEADINGS[kind]}), so Auto gives those lists.")
    if fitted.matrix.nnz != facts["validated_pairs"]:
        sentences.append(f"It has been updated since; the log then had {facts['validated_pairs']:,} pairs.")
    lines = [textwrap.fill(sentence, WIDTH, break_on_hyphens=False) for sentence in sentences]
    return "\n".join(lines + (["", *_table(report["scores"], labels)] if report.get("scores") else []))


def _duration(microseconds: float) -> str:
    units = ("day", DAY), ("hour", DAY / 24), ("minute", DAY / 1440), ("second", 1e6)
    unit, size = next((pair for pair in units if microseconds >= pair[1]), units[-1])
    count = max(round(microseconds / size), 1)
    return f"{count:,} {unit}{'s' * (count != 1)}"


def _validated(report: dict[str, Any]) -> str:
    if not report:
        return "The log is too small to validate on, so Auto kept its starting settings."
    if not (periods := report["periods"]):
        return f"Auto validated on {report['folds']} random hold-outs, then used all rows."
    first, length = np.datetime64(periods[0][0], "us").astype("datetime64[D]"), periods[0][1] - periods[0][0]
    return f"Auto validated on {len(periods)} periods of {_duration(length)} from {first}, then used all rows."


def _settings(facts: dict[str, Any]) -> str:
    parts, chosen = facts["parts"], []
    if als := parts.get(FACTORS, {}).get("settings"):
        chosen += [f"{als['factors']} factors", f"regularization {als['regularization']:.3g}"]
    if recipe := facts.get("recipe"):
        chosen += [f"alpha {als['alpha']:.3g}", f"{recipe['neighbours']} neighbours", f"weights by {recipe['signal']}"]
        chosen += [f"half-life {_duration(recipe['half_life'] * DAY)}"] if recipe["half_life"] else []
    elif NEIGHBOURS in parts:
        chosen.append(f"{parts[NEIGHBOURS]['settings']['neighbours'] or ItemKNN.usual[True].neighbours} neighbours")
    return ", ".join(chosen or ["as given"])


def _labels(facts: dict[str, Any]) -> dict[str, str]:
    labels = {
        "auto": "Auto",
        "popular": "Bestsellers of all time",
        "buy-again": "Buy it again",
        "mean": "The mean rating",
    }
    if clock := facts.get("clock"):
        labels["recent"] = f"Bestsellers, last {_duration(-(-clock['period'] // 2) * clock['tick'])}"
    alone = {"implicit-als": "Factors", "explicit-als": "Factors", "item-knn": "Neighbours", "hybrid": "Features"}
    return labels | {name: f"{label} alone" for name, label in alone.items()}


def _table(scores: list[dict[str, Any]], labels: dict[str, str]) -> list[str]:
    users = {row["measure"]: row["users"] for row in scores}
    cells = {(row["model"], row["measure"]): f"{row['value']:.3f} ± {row['high'] - row['value']:.3f}" for row in scores}
    rows = [["Lower is better" if "rmse" in users else "NDCG@10, higher is better", *map(HEADINGS.get, users)]]
    for name in dict.fromkeys(row["model"] for row in scores):
        rows.append([labels[name], *(cells.get((name, measure), "-") for measure in users)])
    rows.append(["Users asked", *(f"{count:,}" for count in users.values())])
    return [f"{label:<28}" + "".join(f"{cell:>17}" for cell in rest) for label, *rest in rows]
