"""Judge lists that were made elsewhere: line them up with the training matrix, and rank them as a model's are."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from daskrec import engine
from daskrec.errors import LogError, SettingError
from daskrec.evaluation.cuts import LATEST
from daskrec.ids.matching import match_ids
from daskrec.ids.types import labels
from daskrec.ids.vocabulary import Vocabulary
from daskrec.ingest import Rows
from daskrec.ingest.lists import MADE_LATER, NOT_A_DATE, ExternalLists, ListCleaner
from daskrec.kernels.csr import Csr
from daskrec.kernels.events import Events
from daskrec.kernels.jit import Array
from daskrec.kernels.list_order import ordered_lists
from daskrec.kernels.matrix_block import MatrixBlock, Strays
from daskrec.kernels.top import new_heaps, offer, read_heaps
from daskrec.matrix import Interactions
from daskrec.matrix.assembly import UNKNOWN_ITEM, UNKNOWN_USER, assemble_like
from daskrec.matrix.coded import Coded
from daskrec.matrix.facts import Facts
from daskrec.matrix.histogram import Histogram
from daskrec.models import queries
from daskrec.models.fitted import Fitted
from daskrec.ranking.measuring import HeldOutUsers, Request, Tally, measure
from daskrec.ranking.ranker import Popularity, Ranker
from daskrec.ranking.rules import Rules
from daskrec.ranking.scorer import Scorer, Users
from daskrec.storage.blocks import BlockRef
from daskrec.storage.memory import budget

SOURCE = "the lists"
COUNTS = (
    "users_without_list",
    "superseded_rows",
    "barred_places",
    "duplicate_rows",
    "tied_places",
    "filled_places",
    "empty_places",
)
# Lists that were made after the test leave out what their users bought in it. They are taken to be such lists if they
# have under a tenth of the hits that they would have for other users, and that is at least this many.
FEWEST_CHANCE_HITS = 30


@dataclass(frozen=True)
class AlignedLists:
    """Lists that have been read, with the ids and in the blocks of the training matrix.

    matrix: their rows, as `ListCleaner` makes them.
    bestsellers: `Popular` fitted on the training matrix. It holds the users' histories, and fills empty places.
    fill: as in `read_lists`. dates_checked: whether lists that were made after the test began could be left out.
    """

    matrix: Interactions
    bestsellers: Fitted
    fill: bool
    dates_checked: bool

    @classmethod
    def of(cls, lists: ExternalLists, bestsellers: Fitted, test: Interactions, exact_ids: bool) -> "AlignedLists":
        train = bestsellers.matrix
        log = lists.log(train.facts.settings)
        assert isinstance(log.cleaner, ListCleaner)
        dates_checked = "time" in log.cleaner.layout and test.facts.has_time
        if dates_checked:
            log = replace(log, cleaner=replace(log.cleaner, made_by=_first_time(test)))
        tasks = log.tasks(_encode, BlockRef.of(train.item_ids.prepared()), exact_ids, name="read-lists")
        with engine.stage("read the lists"):
            found, some_users = assemble_like(tasks, Facts(has_time=True), train, Histogram.empty())
        matrix = Interactions.of(found)
        if len(some_users):
            unused = not matrix.facts.ledger_rows and UNKNOWN_ITEM not in matrix.facts.dropped
            options = {"exact_ids": exact_ids, "require_some": unused, "report": False}
            match_ids(labels(some_users), train.user_ids, SOURCE, "user", **options)
        if not matrix.facts.ledger_rows:
            raise LogError(_why_unusable(matrix.facts, train))
        return cls(matrix, bestsellers, lists.fill, dates_checked)

    @property
    def fallback(self) -> Popularity:
        """What fills the empty places: the bestsellers, or without `fill` nothing."""
        popularity = self.bestsellers.popularity
        return popularity if self.fill else replace(popularity, order=popularity.order[:0])

    def counts(self) -> dict[str, int]:
        """How many rows the lists have, and how many could not be used. An empty cell of a wide table is no row."""
        dropped = dict(self.matrix.facts.dropped)
        counts = {"list_rows": self.matrix.facts.read - dropped.pop("no item", 0)}
        counts["unknown_user_list_rows"] = dropped.pop(UNKNOWN_USER, 0)
        counts["unknown_item_list_rows"] = dropped.pop(UNKNOWN_ITEM, 0)
        counts["later_list_rows"] = dropped.pop(MADE_LATER, 0)
        return counts | {"incomplete_list_rows": sum(dropped.values())}

    def require_made_before(self, counts: Mapping[str, int]) -> None:
        """Refuse lists without dates that give themselves away as having been made after the test."""
        own = counts["own_hits"]
        chance = counts["chance_hits"]
        if not self.dates_checked and chance >= FEWEST_CHANCE_HITS and 10 * own < chance:
            raise SettingError(
                f"The lists avoid what their users bought in the test: they hold {own:,} of those items, where lists "
                f"that were handed to the wrong users hold {chance:,}. So they were made after those purchases, and "
                "cannot be judged on them. Give lists from before the test, or a column with the date of each."
            )

    def ranker_for_tasks(self, rules: Rules) -> engine.Call[Ranker]:
        return engine.Call(Ranker, ListScorer(), BlockRef.of(self.fallback), BlockRef.of(rules))

    def list_of(self, user: int, query: queries.Query) -> Array:
        """The item codes of one user's list as it is judged."""
        codes = np.array([user])
        ordered = ordered_lists(_events_of(self.matrix.by_user.rows(codes)))
        users = _with_places(self.bestsellers.users(codes), ordered.places)
        extra = query.exclusions.of(self.matrix.user_ids.take(codes)) if query.exclusions else None
        items = Ranker(ListScorer(), self.fallback, query.rules).lists(users, extra).items[0]
        return items[items >= 0]


class ListScorer(Scorer):
    """Scores an item by its place in the user's list, which is in tables["places"]."""

    def top(self, users: Users, n: int, allowed: Array | None, excluded: Csr) -> tuple[Array, Array]:
        places = _places(users)
        if allowed is None:
            allowed = np.ones(places.indices.max(initial=0) + 1, bool)
        heaps = new_heaps(len(users), n)
        offer(heaps, places.with_values(-places.values), allowed, excluded)
        return read_heaps(heaps)

    def pairs(self, users: Users, rows: Array, items: Array) -> Array:
        places = _places(users)
        return -np.append(places.values, np.float32(np.inf))[places.find(rows, items)]


def measure_lists(
    request: Request, ranker: Ranker, block: HeldOutUsers, lists: MatrixBlock, novelty: Array | None
) -> Tally:
    """`measure` for a block of users and their lists, with an account of what was done to the ranked users' lists."""
    tested = np.flatnonzero(block.truth.counts())
    if not len(tested):
        return Tally()
    block = block.rows(tested)
    ordered = ordered_lists(_events_of(lists).rows(tested))
    places = ordered.places
    block = block._replace(users=_with_places(block.users, places))
    tally = measure(replace(request, per_user=True), ranker, None, block, novelty)
    if not tally.each:
        return tally
    [(ranked_codes, _)] = tally.each["ndcg"]
    ranked = np.searchsorted(block.codes, ranked_codes)
    leading = places.where(places.values <= request.n)
    barred = ranker.rules.excluded(block.users.block, block.extra).find(leading.entry_rows(), leading.indices) >= 0
    if ranker.rules.allowed is not None:
        barred |= ~ranker.rules.allowed[leading.indices]
    tally.counts.update(
        users_without_list=int(np.count_nonzero(places.counts()[ranked] == 0)),
        superseded_rows=int(ordered.superseded[ranked].sum()),
        barred_places=int(leading.row_sums(barred)[ranked].sum()),
        duplicate_rows=int(ordered.duplicates[ranked].sum()),
        tied_places=int(ordered.ties[ranked].sum()),
    )
    tally.counts.update(_hits_beside_chance(leading, block))
    return tally if request.per_user else tally.without_users()


def _hits_beside_chance(lists: Csr, block: HeldOutUsers) -> dict[str, int]:
    """How many of the test's first-time purchases are in their buyer's list, and how many in the next user's."""
    bought = block.users.block.bought
    first_bought = block.truth.where(bought.find(block.truth.entry_rows(), block.truth.indices) < 0)
    buyers = first_bought.entry_rows()
    items = first_bought.indices
    own = lists.find(buyers, items) >= 0
    others = (buyers + 1) % lists.n_rows
    chance = (lists.find(others, items) >= 0) & (bought.find(others, items) < 0)
    return {"own_hits": int(own.sum()), "chance_hits": int(chance.sum())}


def _events_of(lists: MatrixBlock) -> Events:
    assert lists.events is not None
    return lists.events


def _with_places(users: Users, places: Csr) -> Users:
    """As a MatrixBlock, the lists are indexed by row like any other table of the users."""
    return Users(users.block, {"places": MatrixBlock(places)})  # type: ignore[dict-item]


def _places(users: Users) -> Csr:
    return users.tables["places"].pairs  # type: ignore[attr-defined]


def _encode(rows: Rows, items: Vocabulary, exact_ids: bool) -> BlockRef[Coded]:
    """The order keys travel as times, but are kept out of the histogram in which stray dates are looked for."""
    coded = replace(Coded.of_rows(replace(rows, times=None), rated=False), times=rows.times)  # type: ignore[arg-type]
    match_ids(coded.items, items, SOURCE, "item", exact_ids=exact_ids, report=False)
    return BlockRef.spill(coded, budget().shuffle_bytes)


def _first_time(test: Interactions) -> int:
    calls = [engine.Call(_earliest, block, test.facts.strays) for block in test.by_user.blocks]
    return engine.tree_reduce("find-start", min, calls)


def _earliest(block: MatrixBlock, strays: Strays) -> int:
    assert block.events is not None
    return int(strays.redated(block.events.times).min(initial=LATEST))


def _why_unusable(facts: Facts, train: Interactions) -> str:
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in facts.dropped.items())
    advice = ""
    if UNKNOWN_ITEM in facts.dropped:
        examples = ", ".join(f"{item!r:.40}" for item in train.item_ids.ids[:3].to_pylist())
        advice = f" Each cell of the item column must hold one id of the log, such as {examples}."
    elif MADE_LATER in facts.dropped:
        advice = " A list that was made after the test began may know the answers, so it is not used."
    elif NOT_A_DATE in facts.dropped:
        advice = " Numbers of weeks or runs cannot be compared with the log's times. Give each list its date."
    return f"No row of the lists can be used ({reasons or 'there are none'}).{advice}"
