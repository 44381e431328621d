"""A fitted model together with rules that have been prepared once, for many queries."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from daskrec.ids.matching import match_ids
from daskrec.io.results import Results
from daskrec.kernels.blas import serial_blas
from daskrec.kernels.jit import Array
from daskrec.models import queries, related, together
from daskrec.models.fitted import Fitted
from daskrec.models.visitors import Visitor, lists_for, recommend_for
from daskrec.ranking.layout import Entries, PlainLayout
from daskrec.ranking.ranker import Ranker

if TYPE_CHECKING:
    import pandas as pd

MOST_VARIANTS = 16


class Recommender:
    """What `Model.prepare` returns: one fit of a model, and rules that are already matched with its items.

    It never changes, whatever happens to the model or to the lists that it was made from. Threads may share it.
    """

    def __init__(self, fitted: Fitted, query: queries.Query, plain: PlainLayout | None = None) -> None:
        self._fitted = fitted
        self._query = query
        self._plain = plain or PlainLayout(query.layout)
        self._variants: dict[
            tuple[int, int], Recommender
        ] = {}  # narrowed only in length and cap, and kept for their caches

    def narrow(
        self, n: int | None = None, *, allow: Any = None, deny: Any = None, max_per_category: int | None = None
    ) -> "Recommender":
        """A Recommender with another length, or with more rules. An item that this one excludes stays excluded."""
        query = self._query
        if n in (None, query.rules.n) and allow is None and deny is None and max_per_category is None:
            return self
        items = self._fitted.matrix.item_ids
        rules = query.rules.narrowed(items, n, allow, deny, max_per_category, query.exact_ids)
        layout = query.layout if query.layout.wide is None else replace(query.layout, wide=rules.n)
        narrowed = Recommender(self._fitted, replace(query, rules=rules, layout=layout), self._plain)
        if allow is not None or deny is not None:
            return narrowed
        if len(self._variants) >= MOST_VARIANTS:
            self._variants.clear()
        return self._variants.setdefault((rules.n, rules.cap), narrowed)

    def top(self, user: Any = None, basket: Mapping[Any, float] | Any = None) -> Entries:
        """One list for a user, a basket or both, as dicts of item, score, rank, source and, if prepared, name.

        The basket's items are never in the list. With neither a known user nor a known item, it holds popular items.
        """
        return self.top_many([Visitor(user, basket)])[0]

    @serial_blas()
    def top_many(self, visitors: Iterable[tuple[Any, ...]]) -> list[Entries]:
        """`top` for each tuple of a user, a basket and, optionally, a list of items to deny them.

        The lists are made in one batch, which is several times faster than one by one.
        """
        batch = [Visitor(*visitor) for visitor in visitors]
        if not batch:
            return []
        return self._plain.entries(lists_for(self._fitted, self._query, self._ranker, batch))

    @serial_blas()
    def top_similar(self, item: Any) -> Entries:
        """The items most like one item, in the form of `top`. For an unknown item the list is empty."""
        codes = self._code_of(item)
        if not len(codes):
            return []
        lists = related.ranked(self._fitted.similarity(), self._item_query, codes)
        return self._plain.entries(lists)[0]

    def top_together(self, item: Any) -> Entries:
        """The items bought together with one item, in the form of `top_similar`, with the `orders` of each."""
        codes = self._code_of(item)
        if not len(codes):
            return []
        lists, orders = together.together_lists(together.partners_of(self._fitted).rows(codes), self._item_query, codes)
        entries = self._plain.entries(lists)[0]
        return [entry | {"orders": count} for entry, count in zip(entries, orders[0].tolist(), strict=False)]

    def recommend(self, users: Any) -> "pd.DataFrame":
        """`Model.recommend` under these rules."""
        return queries.recommend(self._fitted, users, self._query)

    def recommend_for(self, history: Mapping[Any, float] | Any, *, user: Any = None) -> "pd.DataFrame":
        """`Model.recommend_for` under these rules."""
        return recommend_for(self._fitted, history, self._query, user)

    def lists(self, users: Any = None) -> Results:
        """`Model.lists` under these rules."""
        return queries.results(self._fitted, users, self._query)

    def _code_of(self, item: Any) -> Array:
        """One code, or none for an unknown item."""
        items = self._fitted.matrix.item_ids
        codes = match_ids([item], items, "the query", "item", exact_ids=self._query.exact_ids, report=False)
        return codes[codes >= 0]

    @cached_property
    def _item_query(self) -> queries.Query:
        return related.for_items(self._query, related.OTHER)

    @cached_property
    def _ranker(self) -> Ranker:
        return queries.ranker_here(self._fitted, self._query.rules)
