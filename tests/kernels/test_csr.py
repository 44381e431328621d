"""Sparse blocks against dense arrays, and hash tables against dicts."""

from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from daskrec.ids import vocabulary
from daskrec.ids.vocabulary import in_order, keys
from daskrec.kernels import hashing
from daskrec.kernels.csr import Csr, ascending, balanced, group, locate, offsets, side_by_side, take, tally, union
from daskrec.kernels.hashing import KeyTable, random_rows
from daskrec.kernels.partitioning import Columns, partition
from daskrec.kernels.row_copies import copy_rows
from daskrec.kernels.row_counts import RowCounts
from tests.kernels.dense import SEEDS, csr_of, dense_of, sparse_rows


def same(block, dense):
    return all(np.array_equal(a, b) and a.dtype == b.dtype for a, b in zip(block, csr_of(dense), strict=True))


@given(SEEDS)
def test_blocks_behave_as_their_dense_twins(seed):
    rng = np.random.default_rng(seed)
    dense = sparse_rows(rng)
    block, (m, n) = csr_of(dense), dense.shape
    rows, columns = np.unravel_index(rng.permutation(np.flatnonzero(dense)), dense.shape)
    picked, cut = rng.integers(0, m, 7), rng.integers(0, m + 1)
    left = np.arange(n) < rng.integers(0, n + 1)
    assert same(Csr.from_entries(rows, columns, dense[rows, columns], dense.shape), dense)
    assert same(block.transposed(n), dense.T)
    assert same(block.rows(picked), dense[picked])
    assert same(block.where(block.values > 2), dense * (dense > 2))
    assert same(Csr.stack([block.span(0, cut), block.span(cut, m)]), dense)
    assert same(side_by_side([csr_of(dense * left), csr_of(dense * ~left)]), dense)
    assert (dense_of(union([block, csr_of(dense[::-1])], n), n) == dense + dense[::-1]).all()
    found = block.find(*np.indices(dense.shape).reshape(2, -1))
    assert (np.append(block.values, 0)[found] == dense.ravel()).all()


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=60), st.integers(1, 20))
def test_balanced_ranges_cover_every_row_and_exceed_their_share_by_at_most_one(costs, parts):
    bounds = balanced(np.array(costs), parts)
    assert (bounds[0], bounds[-1]) == (0, len(costs))
    assert len(bounds) <= parts + 1
    assert np.add.reduceat(costs, bounds[:-1]).max() <= sum(costs) / parts + max(costs)
    rows = np.arange(2500, dtype=np.int32) % len(costs)  # several tiles
    assert (locate(bounds, rows) == np.searchsorted(bounds, rows, side="right") - 1).all()


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 9)), st.lists(st.integers(-5, 15)))
def test_equal_keys_get_one_number_and_are_found_again(given_keys, asked):
    table = KeyTable(np.array(given_keys, np.int64))
    numbers = {key: i for i, key in enumerate(table.distinct.tolist())}
    assert sorted(table.distinct.tolist()) == sorted(set(given_keys))
    assert table.codes.tolist() == [numbers[key] for key in given_keys]
    assert table.firsts.tolist() == [given_keys.index(key) for key in numbers]
    assert table.find(np.array(asked, np.int64)).tolist() == [
        given_keys.index(key) if key in numbers else -1 for key in asked
    ]


def test_texts_that_differ_in_any_place_hash_differently():
    texts = ["a" * i + letter + "a" * j for i in range(20) for j in range(20) for letter in "b\0"] + [""]
    assert len(set(keys(pa.array(texts, pa.large_string())))) == len(texts)


def test_starting_rows_depend_on_seed_and_row_alone_and_have_unit_variance():
    whole = random_rows(3, 0, 4000, 10, 16)
    assert (random_rows(3, 1500, 100, 10, 16) == whole[1500:1600]).all()
    assert not whole[:, 10:].any()
    np.testing.assert_allclose(whole[:, :10].T @ whole[:, :10] / 4000, np.eye(10), atol=0.07)
    assert abs(np.mean(whole * random_rows(4, 0, 4000, 10, 16))) < 0.02


def test_a_table_with_too_many_keys_for_the_small_size_is_built_again(monkeypatch):
    monkeypatch.setattr(hashing, "FEW_KEYS", 1023)
    shuffled = np.random.default_rng(0).integers(0, 2**40, 50_000)
    for given_keys in np.tile(shuffled[:1023], 3), shuffled, KeyTable(shuffled).distinct:
        table = KeyTable(given_keys)
        assert (table.distinct[table.codes] == given_keys).all()
        assert (given_keys[table.find(given_keys)] == given_keys).all()
        assert len(table.distinct) == len(set(given_keys.tolist()))


@given(st.sets(st.integers(-(2**63), 2**63 - 1)) | st.sets(st.integers(-50, 2**58)), st.booleans())
def test_ascending_is_argsort(numbers, unsigned):
    given_keys = np.array(list(numbers), np.int64).view(np.uint64 if unsigned else np.int64)
    assert ascending(given_keys).tolist() == np.argsort(given_keys).tolist()


@given(SEEDS, st.booleans())
def test_partitioning_gives_each_block_its_rows_in_their_order(seed, timed):
    rng = np.random.default_rng(seed)
    users, items, blocks = rng.integers(0, [[30], [30], [5]], (3, rng.integers(0, 200)))
    item_codes = rng.permutation(50)[:30]
    rows = Columns(users, items, rng.random(len(users), np.float32), np.arange(len(users) * timed))
    found = Columns.empty(len(users), timed)
    partition(rows, blocks, item_codes, offsets(np.bincount(blocks, minlength=5))[:-1].copy(), found)
    order = np.argsort(blocks, kind="stable")
    expected = users[order], item_codes[items[order]], rows.values[order], order[: len(order) * timed]
    assert [column.tolist() for column in found] == [column.tolist() for column in expected]


@given(SEEDS, st.sampled_from([1, 7, 100, 40_000]))
def test_row_counts_add_up_over_blocks_and_cut_rows_within_a_limit(seed, rows):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 9, rows)
    cut = int(rng.integers(0, rows + 1))
    summary = RowCounts.of(counts[:cut], 0, rows) + RowCounts.of(counts[cut:], cut, rows)
    assert summary.cells.tolist() == RowCounts.of(counts).cells.tolist()
    assert (summary.pairs, summary.largest, summary.active) == (counts.sum(), counts.max(), (counts > 0).sum())
    limit = (counts.sum() + 2 * rows) / 5
    divisions = summary.rechunk(np.unique([0, cut, rows]), limit, per_pair=1, per_row=2)
    assert {0, cut, rows} <= set(divisions.tolist())
    assert np.add.reduceat(counts + 2, divisions[:-1]).max() <= limit + 30  # one cell of three rows


TEXTS = st.lists(st.text("ab\0é", max_size=12), unique=True)


@given(TEXTS, st.sampled_from(["", "customer-"]))
def test_texts_are_ordered_by_their_bytes(texts, start):
    ids = pa.array(["sliced off", *(start + text for text in texts)], pa.large_string())[1:]
    assert ids.take(in_order(ids)).to_pylist() == sorted(ids.to_pylist(), key=str.encode)


@given(TEXTS, st.data())
def test_texts_that_share_a_hash_still_get_their_own_codes(texts, data):
    texts = [*texts, *data.draw(st.permutations(texts))]
    with patch.object(vocabulary, "keys", lambda ids: np.array([len(text) for text in texts], np.int64) // 2):
        codes, distinct = vocabulary.factorize(pa.array(texts, pa.large_string()))
    assert distinct.take(codes).to_pylist() == texts
    assert len(distinct) == len(set(texts))


def test_text_hashes_never_change():
    """Random splits follow from them, and saved models hold digests of them."""
    ids = pa.array(["", "17850", "1234567", "12345678", "customer-0001", "é"], pa.large_string())
    expected = [-6411193824288604561, -5763564367233703424, 2563858373156966459, -8945296240283771741]
    assert keys(ids).tolist() == [*expected, 6031133904605566995, 5862197594163555036]


@given(SEEDS, st.integers(0, 300), st.integers(1, 40))
def test_keys_are_counted_grouped_and_taken_as_numpy_does_it(seed, count, n_keys):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, n_keys, count, np.int32)
    starts, order = group(codes, n_keys)
    assert tally(codes, n_keys).tolist() == np.bincount(codes, minlength=n_keys).tolist()
    assert starts.tolist() == np.searchsorted(np.sort(codes), np.arange(n_keys + 1)).tolist()
    assert order.tolist() == np.argsort(codes, kind="stable").tolist()
    for values in rng.random(n_keys, np.float32), rng.integers(-(2**62), 2**62, n_keys):
        assert take(values, codes).tolist() == values[codes].tolist()


@given(SEEDS, st.integers(0, 5))
def test_rows_copied_out_of_blocks_are_those_of_the_whole_table(seed, cuts):
    rng = np.random.default_rng(seed)
    dense = sparse_rows(rng)
    divisions = np.unique([0, *rng.integers(0, len(dense), cuts), len(dense)])
    blocks = [csr_of(dense[start:stop]) for start, stop in pairwise(divisions)]
    rows = np.flatnonzero(rng.random(len(dense)) < 0.6)
    assert same(copy_rows(blocks, divisions, rows, np.count_nonzero(dense[rows], axis=1)), dense[rows])
