"""`Call`: a function call that is fused into the task that needs its result."""

from collections.abc import Callable
from typing import Any, TypeVar

from daskrec.storage.blocks import Lazy, opened

T = TypeVar("T")


class Call(Lazy[T]):
    """`function(*args)`, not yet called. Its arguments are of the same kinds as a task's.

    Any process can open a Call, unless a Delayed is among its arguments.
    """

    def __init__(self, function: Callable[..., T], *args: Any) -> None:
        self.function = function
        self.args = args

    def open(self) -> T:
        return self.function(*map(opened, self.args))
