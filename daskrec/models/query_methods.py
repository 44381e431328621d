"""The questions that every fitted model answers. Each method checks its arguments and calls the module that answers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack, overload

from daskrec.io.results import Results
from daskrec.kernels.jit import Array
from daskrec.models import audience, queries, related, together, visitors
from daskrec.models.fitted import Fitted
from daskrec.models.queries import ListOptions
from daskrec.models.recommender import Recommender
from daskrec.models.related import RelatedOptions

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd


class QueryMethods(ABC):
    """The part of `Model` that only reads a fit. Each method reads `fitted` once, so an update cannot disturb it."""

    @property
    @abstractmethod
    def fitted(self) -> Fitted[Any]: ...

    def recommend(
        self,
        users: Any,
        n: int = 10,
        exclude_seen: bool = True,
        allow: Any = None,
        deny: Any = None,
        **options: Unpack[ListOptions],
    ) -> "pd.DataFrame":
        """The best n items for each user: user, item, score, rank and source. An unknown user gets popular items."""
        fitted = self.fitted
        return queries.recommend(fitted, users, queries.parse_query(fitted, n, exclude_seen, allow, deny, **options))

    def recommend_all(
        self,
        n: int = 10,
        exclude_seen: bool = True,
        allow: Any = None,
        deny: Any = None,
        **options: Unpack[ListOptions],
    ) -> "dd.DataFrame":
        """`recommend` for every user, as a lazy Dask DataFrame."""
        return self.lists(None, n, exclude_seen, allow, deny, **options).to_dask()

    def lists(self, users: Any = None, *args: Any, **options: Any) -> Results:
        """`recommend` for some users or for all, to be written to a file with `.write(path)`."""
        fitted = self.fitted
        return queries.results(fitted, users, queries.parse_query(fitted, *args, **options))

    def recommend_for(
        self,
        history: Mapping[Any, float] | Any,
        n: int = 10,
        exclude_seen: bool = True,
        allow: Any = None,
        deny: Any = None,
        *,
        user: Any = None,
        **options: Unpack[ListOptions],
    ) -> "pd.DataFrame":
        """The best n items for someone who is not in the model. `history` maps item to value, or lists items.

        With `user`, it is that user's current basket. It counts as their latest purchases, and is never in the list.
        """
        fitted = self.fitted
        query = queries.parse_query(fitted, n, exclude_seen, allow, deny, **options)
        return visitors.recommend_for(fitted, history, query, user)

    def prepare(
        self,
        n: int = 10,
        exclude_seen: bool = True,
        allow: Any = None,
        deny: Any = None,
        **options: Unpack[ListOptions],
    ) -> Recommender:
        """Check and encode the rules of `recommend` once, for many queries to the model as it is now."""
        fitted = self.fitted
        return Recommender(fitted, queries.parse_query(fitted, n, exclude_seen, allow, deny, **options))

    def predict(self, users: Any, items: Any, *, exact_ids: bool = False) -> Array:
        """One score for each pair. One user or one item may stand for all."""
        return queries.predict(self.fitted, users, items, exact_ids)

    @overload
    def similar_items(self, items: None = None, n: int = 10, **options: Unpack[RelatedOptions]) -> "dd.DataFrame": ...

    @overload
    def similar_items(self, items: Any, n: int = 10, **options: Unpack[RelatedOptions]) -> "pd.DataFrame": ...

    def similar_items(self, items: Any = None, n: int = 10, **options: Unpack[RelatedOptions]) -> Any:
        """The n most similar other items of each: item, similar, score and rank. An unknown item gets no rows.

        Without `items`, it is a lazy Dask DataFrame for the whole catalogue.
        """
        fitted = self.fitted
        query = related.parse_related(fitted, related.SIMILAR, n, **options)
        if items is None:
            return related.similar_results(fitted, None, query).to_dask()
        return related.similar_frame(fitted, related.known_items(fitted, items, query.exact_ids), query)

    @overload
    def bought_together(
        self, items: None = None, n: int = 10, *, min_orders: int = 2, **options: Unpack[RelatedOptions]
    ) -> "dd.DataFrame": ...

    @overload
    def bought_together(
        self, items: Any, n: int = 10, *, min_orders: int = 2, **options: Unpack[RelatedOptions]
    ) -> "pd.DataFrame": ...

    def bought_together(
        self,
        items: Any = None,
        n: int = 10,
        *,
        min_orders: int = together.MIN_ORDERS,
        **options: Unpack[RelatedOptions],
    ) -> Any:
        """The n items that best go with each in an order: item, other, score, orders and rank.

        Without `items`, it is a lazy Dask DataFrame for the whole catalogue. The first call counts all the orders.
        min_orders: list only pairs that were in at least this many orders.
        """
        fitted = self.fitted
        query = related.parse_related(fitted, related.OTHER, n, **options)
        codes = None if items is None else related.known_items(fitted, items, query.exact_ids)
        partners = together.partners_of(fitted, min_orders)
        if codes is None:
            return together.together_results(fitted, partners, None, query).to_dask()
        return together.together_frame(partners, codes, query)

    def audience(
        self,
        items: Any,
        n: int | None = 1000,
        *,
        exclude_seen: bool | None = None,
        repeat_after: float | None = None,
        allow_users: Any = None,
        deny_users: Any = None,
        exact_ids: bool = False,
    ) -> "pd.DataFrame":
        """The n users who are likeliest to buy any of these items, or with n=None all: user, score and rank.

        exclude_seen: leave out those who have any of the items. By default that is done only on ratings.
        repeat_after: leave out only those who bought one in the log's last `repeat_after` days.
        allow_users, deny_users: only these users, such as those who agreed to be written to; never these.
        """
        return audience.audience(self.fitted, items, n, exclude_seen, repeat_after, allow_users, deny_users, exact_ids)

    def similar_users(self, users: Any, n: int = 10, *, exact_ids: bool = False) -> "pd.DataFrame":
        """The n most similar other users of each: user, similar, score and rank."""
        return queries.similar_users(self.fitted, users, n, exact_ids)

    def explain(self, user: Any, item: Any, *, names: Any = None, exact_ids: bool = False) -> "pd.DataFrame":
        """Where a score comes from, largest term first: part, past item, contribution and share.

        names: a Series or dict by item, for a column with the name of each past item.
        """
        return queries.explain(self.fitted, user, item, names, exact_ids)
