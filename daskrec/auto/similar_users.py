"""What the users with the most similar histories have bought.

    vote(u, i) = Σ cosine(u, v)^SHARPNESS over those of u's NEIGHBOURS nearest users v who have bought i

The power lets a few close users outweigh many distant ones. No item-to-item table can do that, since its scores are
linear in the history. The three constants were set on validation parts of CiteULike, Steam and Online Retail.
"""

from typing import NamedTuple

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.products import Form, offer_products, rows_of
from daskrec.kernels.top import new_heaps, read_heaps

NEIGHBOURS = 50
SHARPNESS = 3.5
VOTED_ITEMS = 100  # only so many of a user's items keep their votes


class Histories(NamedTuple):
    """The purchases of all users, both ways.

    by_item (items, users): 1 / √(the length of the user's history). by_user (users, items): ones.
    """

    by_item: Csr
    by_user: Csr

    @classmethod
    def of(cls, buyers: Csr) -> "Histories":
        """buyers: a row for each item. Its values are ignored."""
        lengths = np.bincount(buyers.indices, minlength=1)
        by_user = buyers.with_values(np.ones(buyers.nnz)).transposed(len(lengths))
        return cls(buyers.with_values(lengths[buyers.indices] ** -0.5), by_user)

    def votes(self, pairs: Csr) -> Csr:
        """For each of these histories, the votes for items that are not in it.

        A user who is in the model is their own nearest neighbour, which takes a place and adds no vote.
        """
        lengths = pairs.counts()
        unit_rows = pairs.with_values(np.repeat(lengths, lengths) ** -0.5)
        cosines = _largest(unit_rows, self.by_item, self.by_user.n_rows, NEIGHBOURS, Csr.empty(pairs.n_rows))
        weights = cosines.with_values(cosines.values**SHARPNESS)
        return _largest(weights, self.by_user, self.by_item.n_rows, VOTED_ITEMS, pairs)


def _largest(left: Csr, right: Csr, n_columns: int, n: int, excluded: Csr) -> Csr:
    """The n largest cells in each row of left @ right."""
    heaps = new_heaps(left.n_rows, n)
    offer_products(heaps, left, right, Form(), np.ones(n_columns, bool), excluded)
    return rows_of(*read_heaps(heaps))
