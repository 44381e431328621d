"""The users' ids, in blocks that stay beside the users' rows. No process needs all of them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from daskrec.ids.sorted_ids import SortedIds
from daskrec.ids.types import TEXT, as_text, labels, text_bytes
from daskrec.ids.vocabulary import Vocabulary, in_type
from daskrec.kernels.csr import group, locate, offsets
from daskrec.kernels.jit import Array, plain
from daskrec.kernels.text_search import search_texts
from daskrec.storage.blocks import BlockRef
from daskrec.storage.row_blocks import RowBlocks

HASHED = 16  # a block is hashed for a query with more than one id for this many of its own, and else bisected


class BlockedVocabulary(SortedIds):
    """Ids in ascending order. This object holds only the last id of each block, which routes an id to its block."""

    def __init__(self, blocks: RowBlocks[pa.Array], lasts: pa.Array) -> None:
        self.blocks = blocks
        self.lasts = lasts

    @classmethod
    def of_blocks(
        cls, blocks: list[BlockRef[pa.Array]], sizes: Sequence[int], lasts: Sequence[pa.Array]
    ) -> "BlockedVocabulary":
        return cls(RowBlocks(offsets(np.array(sizes)), blocks), pa.concat_arrays(lasts))

    @classmethod
    def of(cls, ids: pa.Array, divisions: Array) -> "BlockedVocabulary":
        """Ids that are in this process. The blocks are copies, because a slice would pickle with all the ids."""
        starts, stops = divisions[:-1].tolist(), divisions[1:].tolist()
        blocks = [
            BlockRef.spill(pa.concat_arrays([ids[start:stop]])) for start, stop in zip(starts, stops, strict=True)
        ]
        return cls(RowBlocks(divisions, blocks), ids.take(divisions[1:] - 1))

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockedVocabulary, (self.blocks, self.lasts)

    def __len__(self) -> int:
        return len(self.blocks)

    @property
    def type(self) -> pa.DataType:
        return self.lasts.type

    @property
    def ids(self) -> pa.Array:  # type: ignore[override]
        """All the ids, gathered in this process."""
        return self.blocks.whole()

    def take(self, codes: Any) -> pa.Array:
        return self.blocks.rows(codes)

    def codes(self, ids: Any) -> Array:
        ids = ids if isinstance(ids, pa.Array) and ids.type in (pa.int64(), TEXT) else labels(ids)
        usable, wanted = in_type(ids, self.type)
        if usable is None:
            return self._find(wanted)
        codes = np.full(len(ids), -1, np.int32)
        codes[usable] = self._find(wanted)
        return codes

    def _find(self, ids: pa.Array) -> Array:
        owners = block_numbers(self._splitters, ids)
        if len(ids) == 1 or len(self.lasts) == 1:
            owner = int(owners[0]) if len(ids) else 0
            return self.blocks.blocks[owner].map(find_in_block, ids, int(self.blocks.divisions[owner])).open()
        starts, order = group(owners, len(self.lasts))
        groups = np.split(order, starts[1:-1])
        found = [
            (some, block.map(find_in_block, ids.take(some), first))
            for some, block, first in zip(groups, self.blocks.blocks, self.blocks.divisions.tolist(), strict=False)
            if len(some)
        ]
        codes = np.empty(len(ids), np.int32)
        for some, answer in found:
            codes[some] = answer.open()
        return codes

    @cached_property
    def _splitters(self) -> pa.Array:
        return self.lasts[:-1]

    def places(self, numbers: pa.Array) -> Array:
        return sum(self.blocks.map(_places, numbers))  # type: ignore[return-value]

    @cached_property
    def padded_widths(self) -> list[int]:
        if self.type != TEXT:
            return []
        first, last = block_numbers(self._splitters, pa.array(["0", "1"], TEXT)).tolist()
        widths = [block.map(_padded_widths) for block in self.blocks.blocks[first : last + 1]]
        return sorted({width for some in widths for width in some.open()})


def block_numbers(splitters: pa.Array, ids: pa.Array) -> Array:
    """For each id, how many of the ascending `splitters` of the same type are below it, as int32."""
    if splitters.type == pa.int64() and len(ids) > len(splitters) > 0 and splitters[-1].as_py() < 2**63 - 1:
        divisions = np.concatenate([[0], splitters.to_numpy() + 1, [0]])  # the outer two are never read
        return locate(divisions, plain(ids.to_numpy(), np.int64))  # several times quicker than searchsorted
    return insertion_points(splitters, ids).astype(np.int32)


def insertion_points(ascending: pa.Array, ids: pa.Array) -> Array:
    if not len(ascending) or not len(ids):
        return np.zeros(len(ids), np.int64)
    if ascending.type == TEXT:
        return search_texts(*text_bytes(ascending), *text_bytes(ids))
    return np.searchsorted(ascending.to_numpy(), ids.to_numpy())


def find_in_block(block: pa.Array, ids: pa.Array, first_code: int = 0) -> Array:
    """The int32 code of each id, or −1. The ids have the block's type."""
    if len(ids) * HASHED > len(block):
        places = Vocabulary(block).codes(as_text(ids) if ids.type == pa.uint64() else ids)
        return np.where(places < 0, places, places + np.int32(first_code))
    places = np.minimum(insertion_points(block, ids), len(block) - 1)
    if block.type == TEXT:
        same = (
            np.array([block[int(places[0])] == ids[0]])
            if len(ids) == 1
            else np.asarray(pa.compute.equal(block.take(places), ids))
        )
    else:
        same = block.to_numpy()[places] == ids.to_numpy()
    return np.where(same, places + first_code, -1).astype(np.int32)


def _places(block: pa.Array, numbers: pa.Array) -> Array:
    return SortedIds(block).places(numbers)


def _padded_widths(block: pa.Array) -> list[int]:
    return SortedIds(block).padded_widths
