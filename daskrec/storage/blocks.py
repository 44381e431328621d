"""`BlockRef`, the one way in which matrices, models and tasks refer to a block of data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar
from uuid import uuid4
from weakref import WeakValueDictionary

from daskrec.storage.locations import AtUrl, InMemory, Location, spilled
from daskrec.storage.memory import budget

T = TypeVar("T")

_by_token: "WeakValueDictionary[str, BlockRef[Any]]" = WeakValueDictionary()


class Lazy(ABC, Generic[T]):
    """Something that stands for a value until it is opened."""

    @abstractmethod
    def open(self) -> T: ...


class BlockRef(Lazy[T]):
    """A reference to a value that never changes, although its location may. It pickles with its value."""

    def __init__(self, location: Location, allowance: float | None = None) -> None:
        """allowance: the resident bytes beyond which a process that receives the block keeps it in a scratch file."""
        self.location = location
        self.allowance = allowance

    @classmethod
    def of(cls, value: T) -> "BlockRef[T]":
        """Refer to a value that is never spilled, because its owner keeps it in memory anyway."""
        return cls(InMemory(value))

    @classmethod
    def spill(cls, value: T, allowance: float | None = None) -> "BlockRef[T]":
        """Keep a value in memory if there is room, and otherwise write it to a scratch file."""
        allowance = budget().resident_bytes if allowance is None else allowance
        return cls(spilled(value, allowance), allowance)

    def open(self) -> T:
        """The value. One on a remote store is downloaded once, and one on a cluster each time."""
        if isinstance(self.location, AtUrl):
            self.localize()
        return self.location.open()

    def map(self, function: Callable[..., Any], *args: Any) -> "BlockRef[Any]":
        """`function(value, *args)`. For a block on a cluster it is computed there, and this returns at once."""
        if isinstance(self.location, AtUrl):
            self.localize()
        result = self.location.map(function, *args)
        if isinstance(result, Location):
            return BlockRef(result)
        return result if isinstance(result, BlockRef) else BlockRef.of(result)

    def localize(self) -> None:
        """Move the block to this process or its scratch folder, where it outlives any cluster."""
        self.location = self.location.localized(budget().resident_bytes)

    @cached_property
    def token(self) -> str:
        """The block's identity, in Dask's keys and in pickles."""
        token = uuid4().hex
        _by_token[token] = self
        return token

    def __dask_tokenize__(self) -> str:
        return self.token

    def __reduce__(self) -> tuple[Any, ...]:
        self.localize()
        allowance = self.allowance
        if allowance is None and self.location.nbytes:
            allowance = budget().resident_bytes
        return _unpickle, (self.token, self.location.open(), allowance)


def _unpickle(token: str, value: Any, allowance: float | None) -> BlockRef[Any]:
    """Receive a block. If this process has it already, it is not stored a second time."""
    if (known := _by_token.get(token)) is not None:
        return known
    return BlockRef.of(value) if allowance is None else BlockRef.spill(value, allowance)


class Blocks(Sequence[T]):
    """A list whose elements are opened as they are read, so that its reader need not hold them all."""

    def __init__(self, elements: Sequence[Lazy[T] | T]) -> None:
        self.elements = elements

    def __len__(self) -> int:
        return len(self.elements)

    def __getitem__(self, index: Any) -> Any:
        return opened(self.elements[index])

    def __iter__(self) -> Iterator[T]:
        """Sequence's own `__iter__` would mistake an IndexError inside an element for the end of the list."""
        return map(opened, self.elements)


def opened(argument: Any) -> Any:
    """The value of something lazy, `Blocks` for a list that holds such things, and anything else as it is."""
    if isinstance(argument, Lazy):
        return argument.open()
    if isinstance(argument, list) and any(isinstance(element, Lazy) for element in argument):
        return Blocks(argument)
    return argument
