"""Hashes, comparisons and searches of texts, against Python's bytes."""

from bisect import bisect_left

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daskrec.kernels.text_search import search_texts
from daskrec.kernels.texts import first_bytes, hash_texts, same_texts
from tests.kernels.dense import SEEDS
from tests.kernels.test_draws import mix

LENGTHS = range(26)  # from no word of 8 bytes to more than three


def packed(texts):
    return np.cumsum([0, *map(len, texts)]), np.frombuffer(b"".join(texts), np.uint8)


def alike_texts(rng, count):
    return [rng.choice(np.uint8([0, 97, 255]), length).tobytes() for length in rng.integers(0, 12, count)]


def slow_hash(text):
    state = len(text)
    for at in range(0, len(text) - 8, 8):
        state = mix(state ^ int.from_bytes(text[at : at + 8], "little"))
    return mix(mix(state) ^ int.from_bytes(text[-8:], "little" if len(text) >= 8 else "big"))


@given(SEEDS)
def test_a_text_hashes_as_the_formula_says_wherever_it_stands(seed):
    rng = np.random.default_rng(seed)
    texts = [rng.bytes(length) for length in rng.permutation(LENGTHS)]
    expected = [slow_hash(text) for text in texts]
    assert hash_texts(*packed(texts)).view(np.uint64).tolist() == expected
    assert [hash_texts(*packed([text])).view(np.uint64)[0] for text in texts] == expected


def test_texts_are_the_same_only_if_their_lengths_and_all_their_bytes_are():
    rng = np.random.default_rng(0)
    known = [rng.bytes(length) for length in LENGTHS]
    for code, text in enumerate(known):
        changed = [text[:at] + bytes([text[at] ^ 1]) + text[at + 1 :] for at in range(len(text))]
        for other in text, text[:-1], text + b"\0", *changed:
            texts = packed([known[9], other, known[3]])
            assert same_texts(*texts, *packed(known), np.int32([9, code, 3])) == (other == text)


@given(SEEDS, st.integers(1, 20), st.sampled_from([b"", b"customer-"]))
def test_the_first_bytes_are_the_eight_after_the_common_start(seed, count, start):
    texts = [start + text for text in alike_texts(np.random.default_rng(seed), count)]
    common = max(n for n in range(len(texts[0]) + 1) if all(text.startswith(texts[0][:n]) for text in texts))
    expected = [int.from_bytes(text[common : common + 8].ljust(8, b"\0"), "big") for text in texts]
    assert first_bytes(*packed(texts)).tolist() == expected


@given(SEEDS, st.integers(0, 60))
def test_a_search_among_texts_is_a_bisection(seed, count):
    rng = np.random.default_rng(seed)
    known = sorted(alike_texts(rng, count))
    asked = known + alike_texts(rng, 30)
    assert search_texts(*packed(known), *packed(asked)).tolist() == [bisect_left(known, text) for text in asked]
