"""A few users' histories beside each model's lists for them. They are drawn by lot, before any model is fitted."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskrec.evaluation.external import AlignedLists
from daskrec.ids.types import labels
from daskrec.kernels.events import AMOUNT, RATING
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.models.base import Model
from daskrec.models.queries import parse_query
from daskrec.ranking.rules import by_item
from daskrec.selection.experiment import NEW, Experiment

SHOWN = 10  # items of a history, of the truth and of a list
DRAWN = 200  # users, among whom those with something to show are found
ENOUGH_HISTORY = 3


@dataclass
class Example:
    """Items are dicts with `item`, `name`, and for a history `value`; in a list, `hit` says if it was held out.

    history: the latest first, or without times the largest. held_out: with every hit of any list.
    lists: by task, then by model.
    """

    user: Any
    history: list[dict[str, Any]]
    history_size: int
    held_out: list[dict[str, Any]]
    held_out_size: int
    lists: dict[str, dict[str, list[dict[str, Any]]]] = field(default_factory=dict)


class ExampleLists:
    """`only_new`: pass over users who have nothing but repeats in the test data."""

    def __init__(self, experiment: Experiment, count: int, names: Any, only_new: bool) -> None:
        train, truth = experiment.train, experiment.truth
        self.train, self.rules = train, experiment.rules
        exact_ids = self.rules.get("exact_ids", False)
        self.names = None if names is None else by_item(train.item_ids, names, "names", exact_ids)
        self.found: list[Example] = []
        self.codes: list[int] = []
        self.relevant: list[dict[int, bool]] = []  # for each user's relevant items, whether they are repeats
        codes = np.random.default_rng(experiment.judging["seed"]).permutation(np.flatnonzero(truth.user_counts))
        if not count or not len(codes := codes[:DRAWN]):
            return
        codes = codes[np.argsort(train.by_user.rows(codes).pairs.counts() < ENOUGH_HISTORY, kind="stable")]
        pasts, futures = train.by_user.rows(codes), truth.by_user.rows(codes)
        liked = train.purchases("binary", experiment.judging.get("liked_from"))
        for row, code in enumerate(codes.tolist()):
            past, relevant = pasts[row : row + 1], liked(futures[row : row + 1].pairs).indices
            repeated = np.isin(relevant, past.bought.indices)
            if not len(relevant) or (only_new and repeated.all()):
                continue
            user = train.user_ids.take([code])[0].as_py()
            self.found.append(Example(user, self._history(past), len(past.bought.indices), [], len(relevant)))
            self.codes.append(code)
            self.relevant.append(dict(zip(relevant.tolist(), repeated.tolist(), strict=True)))
            if len(self.found) == count:
                return

    def add(self, label: str, model: Model | AlignedLists, task: str) -> None:
        """Note a model's list for each of the users."""
        rules = self.rules | {
            "n": min(self.rules["n"], SHOWN),
            "exclude_seen": task == NEW or "repeat_after" in self.rules,
        }
        for example, user, relevant in zip(self.found, self.codes, self.relevant, strict=True):
            if isinstance(model, AlignedLists):
                codes = model.list_of(user, parse_query(model.bestsellers, **rules))
            else:
                codes = self.train.item_ids.codes(labels(model.recommend([example.user], **rules)["item"]))
            example.lists.setdefault(task, {})[label] = [self._item(c, hit=c in relevant) for c in codes.tolist()]

    def _history(self, past: MatrixBlock) -> list[dict[str, Any]]:
        ratings = self.train.facts.kind == "rating"
        pairs, order = past.bought, past.bought.values
        if past.events:
            pairs, order = self.train.facts.strays.mended(past.events).aggregate(RATING if ratings else AMOUNT)
        places = [place for place in np.argsort(-order, kind="stable") if ratings or pairs.values[place] > 0]
        return [self._item(pairs.indices[p], value=float(f"{pairs.values[p]:.7g}")) for p in places[:SHOWN]]

    def finished(self) -> list[Example]:
        """The examples with their held-out items: every hit of any list, and then others, the new ones first."""
        for example, relevant in zip(self.found, self.relevant, strict=True):
            hits = {
                item["item"]
                for lists in example.lists.values()
                for items in lists.values()
                for item in items
                if item["hit"]
            }
            items = [self._item(code, repeat=repeat) for code, repeat in relevant.items()]
            items.sort(key=lambda item: (item["item"] not in hits, item["repeat"]))
            example.held_out = sorted(items[: max(SHOWN, len(hits))], key=lambda item: item["repeat"])
        return self.found

    def _item(self, code: Any, **facts: Any) -> dict[str, Any]:
        name = None if self.names is None else self.names[int(code)].as_py()
        return {"item": self.train.item_ids.ids[int(code)].as_py(), "name": name, **facts}
