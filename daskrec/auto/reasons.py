"""Split the scores of a blend's lists by past purchase."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daskrec.auto import purchases
from daskrec.auto.components import Blend, ItemToItemComponent
from daskrec.auto.parameters import FACTORS, fitted_part
from daskrec.auto.scorer import BlendScorer
from daskrec.kernels.jit import Array
from daskrec.models.implicit_als import ImplicitALS
from daskrec.models.reasons import PastTerms, Reasons, vote_terms
from daskrec.ranking.scorer import Scorer, Users


@dataclass(frozen=True)
class BlendReasons(Reasons):
    """A purchase has a term in the factors and one in each item-to-item table. `factors` gives the first, ungated."""

    scorer: Scorer
    factors: Reasons

    @classmethod
    def of(cls, fitted: Blend, repeats: bool) -> "BlendReasons":
        return cls(purchases.scorer(fitted, repeats), fitted_part(fitted, FACTORS, ImplicitALS).reasons(repeats))

    def terms(self, users: Users, items: Array) -> Iterator[PastTerms]:
        scorer = self.scorer
        if not isinstance(scorer, BlendScorer):  # a baseline won the validation, and makes the lists
            return
        batch = scorer.batch(users)
        gates = scorer.user_gates(batch)
        if FACTORS in gates:
            both_gates = gates[FACTORS][0][:, None] * scorer.item_gates[FACTORS][items]
            for past, terms in self.factors.terms(Users(scorer.reader(users.block)), items):
                yield past, terms * both_gates[past.entry_rows()]
        columns = np.where(items < 0, -1, scorer.index.tiles.open().places[items])  # of these items, in the table
        for number, component in enumerate(scorer.sparse):
            if isinstance(component, ItemToItemComponent):
                votes = scorer.gated_votes(batch, gates, number)
                past = votes._replace(indices=votes.indices % scorer.n_items)
                yield past, vote_terms(votes, scorer.index.table, columns, scorer.n_items)
