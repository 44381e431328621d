"""The options of a list, checked and turned into codes."""

import math
from collections.abc import Mapping, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from daskrec.errors import SettingError
from daskrec.ids.matching import match_ids
from daskrec.ids.types import TEXT, labels
from daskrec.ids.vocabulary import Vocabulary
from daskrec.ingest.arguments import keyed_by_id, listed_ids, pairs_of, refuse_row_numbers
from daskrec.kernels.csr import Csr, union
from daskrec.kernels.events import AMOUNT, DAY, RATING
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock, Strays
from daskrec.kernels.solver import USERS
from daskrec.limits import Limits
from daskrec.matrix import Interactions
from daskrec.ranking.dials import Dials, novelty_weights

if TYPE_CHECKING:
    import pandas as pd

_LENGTHS = Limits(int, 1, 10_000)
_NOVELTY = Limits(float, 0, 1, optional=True)
LEAST_BOOST = 1e-6
MOST_BOOST = 1e6


def check_length(n: Any) -> int:
    return _LENGTHS.checked("n", n)


@dataclass(frozen=True)
class Rules:
    """What may be in a list. Every rule applies before the list is cut to n."""

    n: int
    n_items: int
    exclude_seen: bool = True
    allowed: Array | None = None  # a flag for each item
    seen_after: int | None = None  # a pair last bought at this time or earlier no longer counts as seen
    ratings: bool = False
    categories: Array | None = None  # a code for each item; −1 for one without a category, which has no cap
    cap: int = 0  # the most items of one category
    strays: Strays = field(default_factory=Strays)
    dials: Dials | None = None

    @classmethod
    def of(
        cls,
        matrix: Interactions,
        n: int = 10,
        exclude_seen: bool = True,
        allow: Any = None,
        deny: Any = None,
        sold_within: float | None = None,
        repeat_after: float | None = None,
        categories: Any = None,
        max_per_category: int | None = None,
        exact_ids: bool = False,
        boost: Any = None,
        novelty: float | None = None,
    ) -> "Rules":
        """The arguments are those of `Model.recommend`."""
        n = check_length(n)
        items = matrix.item_ids
        masks = [] if allow is None else [item_flags(allow, items, "allow", exact_ids)]
        if deny is not None:
            masks.append(~item_flags(deny, items, "deny", exact_ids))
        if sold_within is not None:
            masks.append(matrix.last_sold >= _days_back(matrix, "sold_within", sold_within))
        if repeat_after is not None and not exclude_seen:
            raise SettingError(
                "Give only one of repeat_after (--repeat-after), which allows old purchases, and exclude_seen=False "
                "(--include-seen), which allows all."
            )
        if (categories is None) != (max_per_category is None):
            raise SettingError("categories (--category) and max_per_category (--max-per-category) go together.")
        codes = None
        if categories is not None:
            Limits(int, 1).checked("max_per_category", max_per_category)
            of_each = by_item(items, categories, "categories", exact_ids)
            codes = of_each.dictionary_encode().indices.fill_null(-1).to_numpy()
        return cls(
            n=min(n, len(items)),
            n_items=len(items),
            exclude_seen=exclude_seen,
            allowed=np.logical_and.reduce(masks) if masks else None,
            seen_after=None if repeat_after is None else _days_back(matrix, "repeat_after", repeat_after),
            ratings=matrix.facts.kind == "rating",
            categories=codes,
            cap=max_per_category or 0,
            strays=matrix.facts.strays,
            dials=_dials(matrix, boost, novelty, exact_ids),
        )

    def narrowed(
        self,
        items: Vocabulary,
        n: int | None = None,
        allow: Any = None,
        deny: Any = None,
        max_per_category: int | None = None,
        exact_ids: bool = False,
    ) -> "Rules":
        """These rules with more added. An item that they exclude stays excluded.

        An allow list of which no item is known gives empty lists, as for a category that has only new products.
        """
        allowed = self.allowed
        if allow is not None:
            flags = item_flags(allow, items, "allow", exact_ids, require_some=False)
            allowed = flags if allowed is None else allowed & flags
        if deny is not None:
            flags = ~item_flags(deny, items, "deny", exact_ids)
            allowed = flags if allowed is None else allowed & flags
        cap = self.cap
        if max_per_category is not None:
            if self.categories is None:
                raise SettingError("max_per_category needs categories, and the prepared rules have none.")
            cap = min(cap, Limits(int, 1).checked("max_per_category", max_per_category))
        length = self.n if n is None else min(check_length(n), self.n_items)
        return replace(self, n=length, allowed=allowed, cap=cap)

    @cached_property
    def longest(self) -> int:
        """The most places that the allowed items can fill under the cap on categories."""
        assert self.categories is not None
        of_allowed = self.categories if self.allowed is None else self.categories[self.allowed]
        sizes = np.bincount(of_allowed + 1, minlength=1)
        return int(min(self.n, sizes[0] + np.minimum(sizes[1:], min(self.cap, self.n)).sum()))

    @property
    def repeats(self) -> bool:
        """Whether a list may hold what its user has bought before."""
        return not self.exclude_seen or self.seen_after is not None

    def excluded(self, matrix_block: MatrixBlock, extra: Csr | None = None) -> Csr:
        """For each user: what they have seen, what they have returned, and `extra`."""
        blocks = [block for block in (matrix_block.returned, extra) if block]
        if self.seen_after is not None and matrix_block.events:
            pairs, last = self.strays.mended(matrix_block.events).aggregate(RATING if self.ratings else AMOUNT)
            blocks.append(pairs.where(last > self.seen_after))
        elif self.exclude_seen:
            blocks.append(matrix_block.bought)
        return union(blocks or [Csr.empty(len(matrix_block))], self.n_items)


def item_flags(values: Any, items: Vocabulary, name: str, exact_ids: bool = False, require_some: bool = True) -> Array:
    """For each item, whether the list `name`, "allow" or "deny", has it."""
    ids = listed_ids(values, items, name)
    required = require_some and name == "allow" and len(ids) > 0
    flags = np.zeros(len(items) + 1, bool)  # unknown ids, −1, land in the spare place
    flags[match_ids(ids, items, f"the {name} list", "item", exact_ids=exact_ids, require_some=required)] = True
    return flags[:-1]


def by_item(items: Vocabulary, values: Any, name: str, exact_ids: bool = False) -> pa.Array:
    """A mapping or Series keyed by id, as text for each item in turn; null where it has none. The first one counts."""
    codes, series = _keyed_by_item(items, values, name, exact_ids)
    text = series.astype("string")
    places = np.full(len(items) + 1, -1)
    places[codes[::-1]] = np.arange(len(codes))[::-1]
    return pa.array(text.to_numpy(object, na_value=None), TEXT).take(pa.array(places[:-1], mask=places[:-1] < 0))


def _keyed_by_item(items: Vocabulary, values: Any, name: str, exact_ids: bool) -> tuple[Array, "pd.Series"]:
    """The code of each key of a mapping or Series, −1 for an unknown one, and its values."""
    import pandas as pd

    values = keyed_by_id(values)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if not isinstance(values, Mapping | pd.Series):
        raise SettingError(f"{name} must be a dict or a pandas Series keyed by item id, not a {type(values).__name__}.")
    if isinstance(values, pd.Series):
        refuse_row_numbers(values, items, name)
    codes = match_ids(labels(values.keys()), items, f"the {name}", "item", exact_ids=exact_ids, require_some=True)
    return codes, values if isinstance(values, pd.Series) else pd.Series(list(values.values()))


def _dials(matrix: Interactions, boost: Any, novelty: Any, exact_ids: bool) -> Dials | None:
    """The weights that boost and novelty give the items, or None if every weight is 1."""
    has_boost = boost is not None and not (isinstance(boost, Sized) and len(boost) == 0 and hasattr(boost, "keys"))
    novelty = None if novelty is None else _NOVELTY.checked("novelty", novelty)
    if not has_boost and not novelty:
        return None
    weights = _boosts(matrix.item_ids, boost, exact_ids) if has_boost else np.ones(matrix.shape[1])
    if novelty:
        weights *= novelty_weights(matrix.item_buyers, novelty)
    return None if (weights == 1).all() else Dials(weights.astype(np.float32))


def _boosts(items: Vocabulary, boost: Any, exact_ids: bool) -> Array:
    """A factor for each item. One that is not listed, or whose value is missing, gets 1."""
    import pandas as pd

    codes, series = _keyed_by_item(items, boost, "boost", exact_ids)
    if pd.api.types.infer_dtype(series) == "boolean":
        raise SettingError("boost holds True and False. Give a factor for each item, such as 1.5, where 1 is neutral.")
    factors = pd.to_numeric(series, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    given = series.notna().to_numpy() & (codes >= 0)
    wrong = np.flatnonzero(given & ~((factors >= LEAST_BOOST) & (factors <= MOST_BOOST)))
    if len(wrong):
        item = items.take(codes[wrong[:1]])[0].as_py()
        raise SettingError(
            f"The boost of the item {item!r} is {series.iloc[wrong[:1]].tolist()[0]!r}. A boost is a factor from "
            f"{LEAST_BOOST:f} to {MOST_BOOST:,.0f}, where 1 is neutral. To leave an item out, use deny (--deny)."
        )
    codes = codes[given]
    factors = factors[given]
    boosts = np.ones(len(items))
    boosts[codes] = factors
    if len(clashes := codes[boosts[codes] != factors]):
        raise SettingError(f"The item {items.take(clashes[:1])[0].as_py()!r} has two different boosts. Give it one.")
    return boosts


def _days_back(matrix: Interactions, name: str, days: Any) -> int:
    """The time that lies this many days before the log's last. `name` is the option's, for errors."""
    if not isinstance(days, int | float | np.number) or not 0 <= days < math.inf:
        raise SettingError(f"{name} must be a number of days, not {days!r}.")
    if not matrix.facts.has_time:
        raise SettingError(f"{name} needs times, and this model's log had none. Train with time= (--time).")
    matrix.facts.require_dates(name)
    return max(matrix.facts.last_time - int(days * DAY), -(2**62))


class Exclusions:
    """Pairs of user and item that must not be recommended. The users need not be known to the model."""

    def __init__(self, pairs: Any, matrix: Interactions, exact_ids: bool = False, side: int = USERS) -> None:
        users, items = pairs_of(pairs, matrix.item_ids, "exclude")
        distinct = users.drop_null().unique().sort()
        match_ids(
            distinct, matrix.vocabularies[side], "the excluded pairs", ("user", "item")[side], exact_ids=exact_ids
        )
        columns = match_ids(items, matrix.item_ids, "the excluded pairs", "item", exact_ids=exact_ids)
        self.users = Vocabulary(distinct)
        rows = self.users.codes(users)
        usable = (rows >= 0) & (columns >= 0)
        shape = len(self.users) + 1, len(matrix.item_ids)  # the last row, −1, is for users without exclusions
        self.pairs = Csr.from_entries(rows[usable], columns[usable], np.ones(usable.sum()), shape)

    def of(self, users: pa.Array) -> Csr:
        """A row of excluded items for each of these ids."""
        return self.pairs.rows(self.users.codes(users) % self.pairs.n_rows)
