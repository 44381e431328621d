"""The customers who are likeliest to buy any of some items.

A model's scores compare the items of one user, and say little about which of two users will come back. So an audience
is estimated from the purchases that every model keeps:

    score = (visits + EXTRA_VISITS) × (visits with a wanted item + PRIOR_VISITS × prior) / (visits + PRIOR_VISITS)

Recent visits weigh more. The prior starts from the share of all customers' visits that have a wanted item. It is raised
for a customer with large baskets, and for one whose other items have a high lift among the wanted items' buyers.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from daskrec import engine
from daskrec.errors import SettingError
from daskrec.ids.matching import match_ids
from daskrec.ids.to_pandas import to_pandas
from daskrec.ingest.arguments import listed_ids
from daskrec.kernels.events import DAY
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.kernels.solver import ITEMS
from daskrec.kernels.visits import Visits, column_totals, row_totals
from daskrec.limits import Limits
from daskrec.matrix import Interactions
from daskrec.models.fitted import Fitted
from daskrec.models.related import known_items
from daskrec.ranking.rules import Rules
from daskrec.storage.blocks import BlockRef

if TYPE_CHECKING:
    import pandas as pd

HALF_LIFE = 120  # days, of a visit's weight
HORIZON = 30  # days, for which a score is the expected number of visits with a wanted item
PRIOR_VISITS = 6
EXTRA_VISITS = 0.2  # added to everyone's, since a customer who has long been away may still come back
PRIOR_BUYERS = 3  # an item's lift is shrunk towards 1 by this many typical buyers
PRIOR_ITEMS = 3  # a customer's mean log lift is shrunk towards 0 by this many items
LIFT_POWER = 4  # the prior is multiplied by the geometric mean of the customer's lifts, to this power
STAND_INS = 10  # similar items, whose buyers stand in for those of an item that nobody has bought
SUSPICIOUS_DENY_LIST = 20  # users. A list of this many, of whom none is known, holds the wrong kind of id.


@dataclass(frozen=True)
class Campaign:
    """What every block of users needs to know about the campaign.

    asked: a flag for each item that the campaign is about.
    wanted: a flag for each item whose purchases are the evidence. These are the same items, or their stand-ins.
    day_weights: from the log's last day back, or None where the log has no dates.
    """

    asked: Array
    wanted: Array
    rules: Rules
    last_day: int
    day_weights: Array | None

    def visits(self, block: MatrixBlock) -> Visits:
        """Without dates, each of a user's items is a visit."""
        owned = row_totals(block.bought, self.wanted)
        if self.day_weights is None or block.events is None:
            lengths = block.bought.counts().astype(np.float64)
            visits = Visits(lengths, lengths, owned)
        else:
            visits = Visits.of(self.rules.strays.mended(block.events), self.wanted, self.last_day, self.day_weights)
        wanted_days = visits.wanted_days * (owned > 0)  # what was returned does not count
        if block.purchased is not None:  # a view or a cart counts as part of a purchase, by its weight
            shown = block.pairs.where(self.wanted[block.pairs.indices])
            wanted_days += np.minimum(shown.row_sums(shown.values), 1) * (owned == 0)
        return visits._replace(wanted_days=wanted_days)

    def is_open_to(self, block: MatrixBlock) -> Array:
        """A flag for each user whom the rules let in. One who has returned all that they bought of it is left out."""
        excluded = row_totals(self.rules.excluded(block), self.asked)
        returned = 0 if block.returned is None else row_totals(block.returned, self.asked)
        kept = row_totals(block.bought, self.asked)
        # The rules exclude every returned item, so only further exclusions rule a user out.
        return (block.pairs.counts() > 0) & (excluded == returned) & ((returned == 0) | (kept > 0))


class _Evidence(NamedTuple):
    """The sums over all users from which the prior is estimated.

    A user's exposure is their visits × √(rows in a visit). Their wanted share is their visits with a wanted item,
    divided by visits + PRIOR_VISITS.

    by_item (items, 3): over each item's users, the sum of their wanted shares, of their exposures divided likewise,
        and of the item's weights in their mean log lifts.
    buyers: the number of users with a wanted share above 0.
    """

    by_item: Array
    wanted_days: float
    exposure: float
    wanted_shares: float
    buyers: int

    @classmethod
    def of(cls, campaign: Campaign, block: MatrixBlock) -> "_Evidence":
        visits = campaign.visits(block)
        exposure = visits.days * _basket_factor(visits)
        shares = visits.wanted_days / (visits.days + PRIOR_VISITS)
        each = shares, exposure / (visits.days + PRIOR_VISITS), 1 / (block.pairs.counts() + PRIOR_ITEMS)
        by_item = column_totals(block.pairs, np.column_stack(each), len(campaign.wanted))
        return cls(by_item, visits.wanted_days.sum(), exposure.sum(), shares.sum(), int(np.count_nonzero(shares)))

    def combined(self, other: "_Evidence") -> "_Evidence":
        return _Evidence(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))  # type: ignore[operator]


class _Prior(NamedTuple):
    """What a user's share of wanted visits is shrunk towards.

    rate: all users' wanted visits, divided by their exposure.
    log_lifts: for each item, the log of how much more often than that rate its users buy a wanted item.
    centre: the mean, over users, of the mean log lift of their items.
    """

    rate: float
    log_lifts: Array
    centre: float

    @classmethod
    def of(cls, evidence: _Evidence, wanted: Array, n_users: int) -> "_Prior":
        rate = evidence.wanted_days / max(evidence.exposure, 1e-300)
        observed, exposure, weights = evidence.by_item.T
        damping = max(PRIOR_BUYERS * evidence.wanted_shares / max(evidence.buyers, 1), 1e-300)
        log_lifts = np.where(wanted, 0, np.log((observed + damping) / (rate * exposure + damping)))
        return cls(rate, log_lifts, float((log_lifts * weights).sum()) / max(n_users, 1))


def audience(
    fitted: Fitted,
    items: Any,
    n: int | None,
    exclude_seen: bool | None,
    repeat_after: float | None,
    allow_users: Any,
    deny_users: Any,
    exact_ids: bool,
) -> "pd.DataFrame":
    """See `Model.audience`. One pass over the users estimates the prior, and a second one scores them."""
    matrix = fitted.matrix
    n = Limits(int, 1, optional=True).checked("n", n) or matrix.shape[0]
    if exclude_seen is None:
        exclude_seen = repeat_after is not None or matrix.facts.kind == "rating"
    rules = Rules.of(matrix, exclude_seen=exclude_seen, repeat_after=repeat_after)
    campaign = _campaign(fitted, known_items(fitted, items, exact_ids), rules)
    allowed = None if allow_users is None else _user_codes(matrix, allow_users, "allow_users", exact_ids)
    denied = _user_codes(matrix, [] if deny_users is None else deny_users, "deny_users", exact_ids)

    shared = BlockRef.of(campaign)
    blocks = matrix.by_user
    parts = engine.stream((engine.Call(_Evidence.of, shared, b) for b in blocks.blocks), name="audience-lifts")
    prior = BlockRef.of(_Prior.of(reduce(_Evidence.combined, parts), campaign.wanted, matrix.active[0]))
    calls = (
        engine.Call(
            _leaders, shared, prior, block, start, _within(allowed, start, stop), _within(denied, start, stop), n
        )
        for block, (start, stop) in zip(blocks.blocks, blocks.ranges(), strict=True)
    )
    leaders = engine.stream(calls, name="audience")
    codes, scores = _best_of_all(leaders, n)
    return to_pandas(
        pa.table({"user": matrix.user_ids.take(codes), "score": scores, "rank": np.arange(len(codes)) + 1})
    )


def _campaign(fitted: Fitted, codes: Array, rules: Rules) -> Campaign:
    matrix = fitted.matrix
    if not len(codes):
        raise SettingError("An audience needs at least one item.")
    asked = np.zeros(matrix.shape[1], bool)
    asked[codes] = True
    wanted = asked if matrix.item_counts[codes].any() else _stand_ins(fitted, codes)
    last_day = matrix.facts.last_time // DAY
    day_weights = None
    if matrix.facts.has_dates:
        day_weights = 0.5 ** (np.arange(last_day - matrix.facts.first_time // DAY + 1) / HALF_LIFE)
    return Campaign(asked, wanted, rules, last_day, day_weights)


def _stand_ins(fitted: Fitted, codes: Array) -> Array:
    """Flags for the items with buyers that are most like some that have none, such as a launch with features."""
    sold = fitted.matrix.item_counts > 0
    flags = np.zeros(len(sold), bool)
    with suppress(SettingError):  # not every model has similar items
        others, scores = fitted.nearest(ITEMS, codes, min(10 * STAND_INS, len(sold)))
        usable = (others >= 0) & (scores > 0) & sold[others]
        flags[others[usable & (usable.cumsum(axis=1) <= STAND_INS)]] = True
    if not flags.any():
        raise SettingError(
            "Nobody has bought and kept these items, and the model knows no items like them. Ask for the audience of "
            "similar products, or train with item features."
        )
    return flags


def _user_codes(matrix: Interactions, users: Any, name: str, exact_ids: bool) -> Array:
    """The ascending codes of the list `name`, "allow_users" or "deny_users", with one −1 for any unknown users."""
    ids = listed_ids(users, matrix.user_ids, name)
    if not len(ids):
        return np.empty(0, np.int32)
    required = name == "allow_users" or len(ids) >= SUSPICIOUS_DENY_LIST
    return np.unique(match_ids(ids, matrix.user_ids, name, "user", exact_ids=exact_ids, require_some=required))


def _within(codes: Array | None, start: int, stop: int) -> BlockRef[Array] | None:
    """The rows, in a block of users, of those among the ascending `codes`."""
    if codes is None:
        return None
    first, last = np.searchsorted(codes, [start, stop])
    return BlockRef.of(codes[first:last] - start)


def _basket_factor(visits: Visits) -> Array:
    """The square root of each user's rows in a visit, and at least 1."""
    return np.sqrt(np.maximum(visits.rows / np.maximum(visits.days, 1e-300), 1))


def _leaders(
    campaign: Campaign, prior: _Prior, block: MatrixBlock, first_user: int, allowed: Array | None, denied: Array, n: int
) -> tuple[Array, Array]:
    """The codes and the scores of a block's best n users."""
    visits = campaign.visits(block)
    taste = row_totals(block.pairs, prior.log_lifts) / (block.pairs.counts() + PRIOR_ITEMS) - prior.centre
    expected = np.minimum(prior.rate * _basket_factor(visits) * np.exp(np.minimum(LIFT_POWER * taste, 50)), 1)
    share = (visits.wanted_days + PRIOR_VISITS * expected) / (visits.days + PRIOR_VISITS)
    scores = (visits.days + EXTRA_VISITS) * share
    if campaign.day_weights is not None:
        scores *= HORIZON / max(campaign.day_weights.sum(), HORIZON)
    is_open = campaign.is_open_to(block)
    is_open[denied] = False
    rows = np.flatnonzero(is_open) if allowed is None else allowed[is_open[allowed]]
    return _best(rows + first_user, scores[rows].astype(np.float32), n)


def _best_of_all(parts: Iterable[tuple[Array, Array]], n: int) -> tuple[Array, Array]:
    """`_best` of the blocks' codes and scores, which are cut back whenever they have grown to twice n."""
    codes: list[Array] = []
    scores: list[Array] = []
    for some_codes, some_scores in parts:
        codes.append(some_codes)
        scores.append(some_scores)
        if sum(map(len, codes)) > 2 * n:
            best_codes, best_scores = _best(np.concatenate(codes), np.concatenate(scores), n)
            codes = [best_codes]
            scores = [best_scores]
    return _best(np.concatenate(codes), np.concatenate(scores), n)


def _best(codes: Array, scores: Array, n: int) -> tuple[Array, Array]:
    """The n highest scores in order. A tie goes to the lower code."""
    if len(scores) > n:
        reaching = scores >= np.partition(scores, -n)[-n]
        codes = codes[reaching]
        scores = scores[reaching]
    order = np.lexsort((codes, -scores))[:n]
    return codes[order], scores[order]
