"""The terms of a blend's score: one for each component and past purchase behind it."""

from dataclasses import replace

import numpy as np

from daskrec.auto import purchases
from daskrec.auto.components import Blend, ItemToItemComponent
from daskrec.auto.parameters import FACTORS, fitted_part, users_of
from daskrec.auto.report import NEW
from daskrec.auto.rivals import baseline
from daskrec.auto.scorer import BlendScorer, GatedUsers
from daskrec.kernels.csr import Csr
from daskrec.models.fitted import Fitted
from daskrec.models.implicit_als import ImplicitALS
from daskrec.models.terms import NO_ITEM, Term
from daskrec.storage.row_blocks import RowBlocks


def contributions(fitted: Blend, user: int, item: int) -> list[Term]:
    """For an item of the user's own, "own purchases" is what those change of the score that it would have as new."""
    scorer = purchases.scorer(fitted, repeats=False)
    if not isinstance(scorer, BlendScorer):
        return baseline(fitted, fitted.parameters.fallbacks[NEW]).contributions(user, item)
    users = fitted.users(np.array([user]))
    query = scorer.query(scorer.batch(users))
    terms = _dense_terms(fitted, scorer, query, item) + _sparse_terms(scorer, query, item)
    if item in query.batch.pairs.indices:
        as_new = scorer.index.scores(query.vectors, query.votes, Csr.one_each(np.array([item])))
        score = scorer.pairs(users, np.zeros(1, np.int32), np.array([item]))
        terms.append(("own purchases", item, float(score[0]) - float(as_new[0])))
    return [term for term in terms if term[2] != 0]


def _dense_terms(fitted: Blend, scorer: BlendScorer, query: GatedUsers, item: int) -> list[Term]:
    products = query.vectors[0].astype(np.float64) * scorer.index.vectors.open()[item]
    terms = []
    for name, columns in scorer.columns.items():
        if name == FACTORS:
            terms += _factor_terms(fitted, scorer, query, item)
        else:
            terms.append((name, NO_ITEM, float(products[columns].sum())))
    return terms


def _factor_terms(fitted: Blend, scorer: BlendScorer, query: GatedUsers, item: int) -> list[Term]:
    """As `ImplicitALS` explains its score. What it has not converged by is a term without a past item."""
    als = fitted_part(fitted, FACTORS, ImplicitALS)
    users = users_of(FACTORS, query.batch.users)
    weighted = scorer.reader(users.block)
    als.fold_in(weighted)  # leaves the items' Gram matrix in the cache, for every later call

    # The matrix holds the rows as they were read, so ALS is given a fit of this one user, weighted as in training.
    matrix = replace(als.matrix, by_user=RowBlocks.of(weighted))
    alone = Fitted(als.model, matrix, replace(als.parameters, user_vectors=RowBlocks.of(users.tables["vectors"])))
    alone.cache.update(als.cache)
    terms = alone.contributions(0, item)
    gate = float(query.gates[FACTORS][0, 0]) * float(scorer.item_gates[FACTORS][item])
    return [(FACTORS, past, gate * amount) for _, past, amount in terms]


def _sparse_terms(scorer: BlendScorer, query: GatedUsers, item: int) -> list[Term]:
    votes = query.votes
    each_alone = Csr(np.arange(votes.nnz + 1), votes.indices, votes.values[:, None])
    amounts = scorer.index.cells(each_alone, Csr.one_each(np.full(votes.nnz, item)))[:, 0]
    terms = []
    for row, amount in zip(votes.indices.tolist(), amounts.tolist(), strict=True):
        number, past = divmod(row, scorer.n_items)
        component = scorer.sparse[number]
        terms.append((component.name, past if isinstance(component, ItemToItemComponent) else NO_ITEM, amount))
    return terms
