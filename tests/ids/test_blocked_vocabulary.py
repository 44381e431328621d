"""Ids in blocks answer as the same ids in one array do."""

import pickle

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from daskrec.ids.blocked_vocabulary import BlockedVocabulary
from daskrec.ids.types import TEXT

SIGNED = st.integers(-50, 50) | st.sampled_from([-(2**63), 2**63 - 1])
UNSIGNED = st.integers(0, 50) | st.integers(2**64 - 50, 2**64 - 1)
TEXTS = st.text("01aé", min_size=1, max_size=4)
KINDS = st.sampled_from([(SIGNED, pa.int64()), (UNSIGNED, pa.uint64()), (TEXTS, TEXT)])


@given(st.data(), KINDS, st.integers(1, 6), st.sampled_from([1, 2, 200]))
def test_codes_are_positions_whatever_the_blocks_and_the_size_of_the_query(data, kind, blocks, asked):
    values, arrow_type = kind
    known = sorted(data.draw(st.sets(values, min_size=1, max_size=80)))
    divisions = np.unique(np.linspace(0, len(known), blocks + 1).astype(np.int64))
    vocabulary = pickle.loads(pickle.dumps(BlockedVocabulary.of(pa.array(known, arrow_type), divisions)))
    wanted = data.draw(st.lists(values | st.sampled_from(known), min_size=asked, max_size=asked))
    expected = [known.index(value) if value in known else -1 for value in wanted]
    assert vocabulary.codes(pa.array(wanted, arrow_type)).tolist() == expected
    assert vocabulary.codes(pa.array(map(str, wanted), TEXT)).tolist() == expected
    codes = np.array([code for code in expected if code >= 0], np.int32)
    assert vocabulary.take(codes).to_pylist() == [known[code] for code in codes]
