"""A few users' histories beside each model's lists for them. They are drawn at random before any model is fitted."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskrec import engine
from daskrec.evaluation.external import AlignedLists
from daskrec.ids.types import labels
from daskrec.kernels.draws import hash_pairs
from daskrec.kernels.events import AMOUNT, RATING
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.matrix import Interactions
from daskrec.models.base import Model
from daskrec.models.queries import parse_query
from daskrec.ranking.rules import by_item
from daskrec.selection.experiment import NEW, Experiment

SHOWN = 10  # items of a history, of the truth and of a list
DRAWN = 200  # users, among whom those with something to show are found
ENOUGH_HISTORY = 3  # users with fewer past items are shown only if there are no others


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
    """Draws `count` test users, and collects each model's lists for them.

    only_new: pass over users who have nothing but repeats in the test data.
    """

    def __init__(self, experiment: Experiment, count: int, names: Any, only_new: bool) -> None:
        self.train = experiment.train
        self.rules = experiment.rules | {"n": min(experiment.n, SHOWN)}
        self.names = None if names is None else by_item(self.train.item_ids, names, "names", experiment.exact_ids)
        self.found: list[Example] = []
        self.codes: list[int] = []
        self.relevant: list[dict[int, bool]] = []  # for each user's relevant items, whether they are repeats
        if count:
            self._choose_users(experiment, count, only_new)

    def _choose_users(self, experiment: Experiment, count: int, only_new: bool) -> None:
        train = self.train
        codes = _drawn_users(experiment.truth, experiment.seed)
        users = train.user_ids.take(codes).to_pylist()
        pasts = train.by_user.rows(codes)
        futures = experiment.truth.by_user.rows(codes)
        liked = train.purchases("binary", experiment.judging.get("liked_from"))
        for row in np.argsort(pasts.bought.counts() < ENOUGH_HISTORY, kind="stable").tolist():
            past = pasts[row : row + 1]
            relevant = liked(futures[row : row + 1].pairs).indices
            repeated = np.isin(relevant, past.bought.indices)
            if not len(relevant) or (only_new and repeated.all()):
                continue
            self.found.append(Example(users[row], self._history(past), len(past.bought.indices), [], len(relevant)))
            self.codes.append(int(codes[row]))
            self.relevant.append(dict(zip(relevant.tolist(), repeated.tolist(), strict=True)))
            if len(self.found) == count:
                return

    def add(self, label: str, model: Model | AlignedLists, task: str) -> None:
        """Note a model's list for each of the users."""
        rules = self.rules | {"exclude_seen": task == NEW or "repeat_after" in self.rules}
        for example, relevant, codes in zip(self.found, self.relevant, self._lists(model, rules), strict=True):
            items = [self._item(code, hit=code in relevant) for code in codes.tolist()]
            example.lists.setdefault(task, {})[label] = items

    def _lists(self, model: Model | AlignedLists, rules: dict[str, Any]) -> list[Array]:
        """The item codes of each user's list."""
        if not self.found:
            return []
        if isinstance(model, AlignedLists):
            query = parse_query(model.bestsellers, **rules)
            return [model.list_of(code, query) for code in self.codes]
        users = [example.user for example in self.found]
        lists = model.recommend(users, **rules)
        codes = self.train.item_ids.codes(labels(lists["item"]))
        # A model with features may know more ids than the log, and so have them all as text.
        owners = lists["user"].astype(str).to_numpy()
        return [codes[owners == str(user)] for user in users]

    def _history(self, past: MatrixBlock) -> list[dict[str, Any]]:
        ratings = self.train.facts.kind == "rating"
        pairs = past.bought
        order = pairs.values
        if past.events:
            pairs, order = self.train.facts.strays.mended(past.events).aggregate(RATING if ratings else AMOUNT)
        places = [place for place in np.argsort(-order, kind="stable") if ratings or pairs.values[place] > 0]
        return [self._item(pairs.indices[p], value=float(f"{pairs.values[p]:.7g}")) for p in places[:SHOWN]]

    def finished(self) -> list[Example]:
        """The examples with their held-out items: every hit of any list, and then others, the new ones first."""
        for example, relevant in zip(self.found, self.relevant, strict=True):
            lists = [items for by_model in example.lists.values() for items in by_model.values()]
            hits = {item["item"] for items in lists for item in items if item["hit"]}
            items = [self._item(code, repeat=repeat) for code, repeat in relevant.items()]
            items.sort(key=lambda item: (item["item"] not in hits, item["repeat"]))
            example.held_out = sorted(items[: max(SHOWN, len(hits))], key=lambda item: item["repeat"])
        return self.found

    def _item(self, code: Any, **facts: Any) -> dict[str, Any]:
        name = None if self.names is None else self.names[int(code)].as_py()
        return {"item": self.train.item_ids.ids[int(code)].as_py(), "name": name, **facts}


def _drawn_users(truth: Interactions, seed: int) -> Array:
    """The codes of up to DRAWN users who have a test pair, in a random order that does not depend on the blocks."""
    blocks = zip(truth.by_user.blocks, truth.by_user.ranges(), strict=True)
    pieces = [engine.piece("draw-users", _drawn_from_block, block, start, seed) for block, (start, _) in blocks]
    return _first_drawn(np.concatenate(engine.compute(pieces)), seed)


def _drawn_from_block(block: MatrixBlock, first_user: int, seed: int) -> Array:
    return _first_drawn(first_user + np.flatnonzero(block.pairs.counts()), seed)


def _first_drawn(codes: Array, seed: int) -> Array:
    return codes[np.argsort(hash_pairs(seed, codes, np.zeros_like(codes)))[:DRAWN]]
