"""What a model learns, as a typed dataclass, and the generic form in which that is saved."""

import json
import re
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Generic, NamedTuple, Self, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from daskrec.engine.training import History
from daskrec.errors import SettingError, StoreError
from daskrec.kernels.jit import Array
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.storage.row_blocks import RowBlocks

T = TypeVar("T")
P = TypeVar("P", bound="Parameters")

NAME = r"[a-z0-9]+(-[a-z0-9]+)*"  # of a model, a table or an array, which become parts of file names


class Kind(Enum):
    """How a field of a `Parameters` class is stored. A part is a component model, and a fact is a JSON value."""

    USER_TABLE = "user table"
    ITEM_TABLE = "item table"
    ARRAY = "array"
    PART = "part"
    FACT = "fact"


UserTable = Annotated[RowBlocks[Array], Kind.USER_TABLE]
ItemTable = Annotated[RowBlocks[Array], Kind.ITEM_TABLE]
SparseItemTable = Annotated[RowBlocks[MatrixBlock], Kind.ITEM_TABLE]


@dataclass
class NamedParameters:
    """The parameters of any model, under the names that they are saved by.

    users, items: tables with a row for each user, and for each item.
    arrays: any other arrays. The names of tables and arrays are made of lower-case words, digits and hyphens.
    facts: anything that JSON holds.
    """

    users: dict[str, RowBlocks[Array]] = field(default_factory=dict)
    items: dict[str, RowBlocks[Array]] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    history: History = field(default_factory=list)

    def add_part(self, name: str, settings: dict[str, Any], part: "NamedParameters") -> None:
        """Take in the parameters of a component, with `name` in front of their names."""
        self.users |= with_prefix(name, part.users)
        self.items |= with_prefix(name, part.items)
        self.arrays |= with_prefix(name, part.arrays)
        self.facts["parts"] = self.facts.get("parts", {}) | {name: {"settings": settings, "facts": part.facts}}

    def part(self, name: str) -> "tuple[dict[str, Any], NamedParameters]":
        """The settings and the parameters that `add_part` took in."""
        saved = self.facts["parts"][name]
        users = under_prefix(name, self.users)
        items = under_prefix(name, self.items)
        arrays = under_prefix(name, self.arrays)
        return saved["settings"], NamedParameters(users, items, arrays, saved["facts"])


@dataclass(frozen=True, kw_only=True, eq=False)
class Parameters:
    """What a model learns. Subclass it as a frozen, keyword-only dataclass.

    The annotation of a field says how it is kept: a `UserTable` or an `ItemTable` in blocks of rows, a NumPy array
    whole, and anything else as JSON, which may be made of dataclasses. A field that may be None is optional. A scorer
    finds a block of users' rows of the table `user_vectors` in `users.tables["vectors"]`.

    popularity: a score for each item, which orders the lists of unknown users. By default, its share of the users.
    history: a dict of figures for each iteration of training.
    """

    popularity: Array | None = None
    history: History = field(default_factory=list)

    @classmethod
    def migrate(cls, named: NamedParameters, settings: dict[str, Any]) -> NamedParameters:
        """Rewrite what an older version of the class saved into what `from_named` expects. `load` always calls it."""
        return named

    def to_named(self) -> NamedParameters:
        """The generic form, which is what gets saved."""
        named = NamedParameters(history=self.history)
        for spec in field_specs(type(self)):
            value = getattr(self, spec.field)
            if spec.kind is Kind.FACT:
                named.facts[spec.name] = _to_json(value)
            elif value is None:
                continue
            elif spec.kind is Kind.PART:
                named.add_part(spec.name, value.settings, value.parameters.to_named())
            else:
                _entries(named, spec.kind)[spec.name] = value
        return named

    @classmethod
    def from_named(cls, named: NamedParameters) -> Self:
        """The inverse of `to_named`."""
        values: dict[str, Any] = {"history": named.history}
        for spec in field_specs(cls):
            entries = _entries(named, spec.kind)
            if spec.name not in entries:
                if not spec.has_default and not spec.optional:
                    raise StoreError(
                        f"The saved model has no {spec.kind.value} {spec.name!r}, which {cls.__name__}.{spec.field} "
                        f"needs. If the class has changed since it was saved, define {cls.__name__}.migrate."
                    )
                if not spec.has_default or (spec.optional and spec.kind is not Kind.FACT):
                    values[spec.field] = None
            elif spec.kind is Kind.FACT:
                values[spec.field] = _from_json(spec.annotation, entries[spec.name])
            elif spec.kind is Kind.PART:
                settings, part = named.part(spec.name)
                (part_type,) = get_args(spec.annotation)
                values[spec.field] = Part(settings, part_type.from_named(part_type.migrate(part, settings)))
            else:
                values[spec.field] = entries[spec.name]
        return cls(**values)


@dataclass(frozen=True)
class Part(Generic[P]):
    """A component of a model that is made of others: the component's settings, and what it learnt."""

    settings: dict[str, Any]
    parameters: P


class FieldSpec(NamedTuple):
    """How a field of a `Parameters` class is saved. `name` is its name in `NamedParameters`."""

    field: str
    name: str
    kind: Kind
    annotation: Any
    optional: bool
    has_default: bool


def field_specs(parameters_type: type[Parameters]) -> list[FieldSpec]:
    """Say how each field of a class is saved.

    The result is kept on the class, and so goes with it to a worker, which may be unable to resolve its annotations.
    """
    if "_field_specs" not in vars(parameters_type):
        parameters_type._field_specs = _read_fields(parameters_type)  # type: ignore[attr-defined]
    return vars(parameters_type)["_field_specs"]


def check_parameters(parameters: Parameters, shape: tuple[int, int]) -> None:
    """Refuse parameters that do not suit a matrix of this shape, or that could not be saved."""
    owner = type(parameters).__name__
    for spec in field_specs(type(parameters)):
        value = getattr(parameters, spec.field)
        if value is None and spec.optional:
            continue
        if spec.kind in (Kind.USER_TABLE, Kind.ITEM_TABLE):
            rows = shape[0] if spec.kind is Kind.USER_TABLE else shape[1]
            if not isinstance(value, RowBlocks):
                raise SettingError(
                    f"{owner}.{spec.field} must be RowBlocks. RowBlocks.of(array) makes them of an array."
                )
            if len(value) != rows:
                raise SettingError(f"{owner}.{spec.field} has {len(value):,} rows, and should have {rows:,}.")
        elif spec.kind is Kind.ARRAY and not _is_plain_array(value):
            raise SettingError(f"{owner}.{spec.field} must be a NumPy array of numbers.")
    if parameters.popularity is not None and parameters.popularity.shape != shape[1:]:
        raise SettingError(f"{owner}.popularity must have one score for each of the {shape[1]:,} items.")
    try:
        json.dumps([parameters.to_named().facts, _to_json(parameters.history)])
    except TypeError as error:
        raise SettingError(f"{owner} cannot be saved: {error}. Annotate each array as np.ndarray.") from error


def check_blocks(parameters: Parameters) -> None:
    """Refuse a table with a block of the wrong length, whose rows would then belong to other users or items.

    This waits for blocks that a cluster is still computing, and so raises their errors.
    """
    named = parameters.to_named()
    for side, tables in ("user", named.users), ("item", named.items):
        for name, table in tables.items():
            for found, (start, stop) in zip(table.map(_row_count), table.ranges(), strict=True):
                if found is None:
                    raise SettingError(f"Each block of the {side} table {name!r} must be a NumPy array of numbers.")
                if found != stop - start:
                    raise SettingError(
                        f"A block of the {side} table {name!r} has {found:,} rows for {stop - start:,} {side}s."
                    )


def _row_count(block: Any) -> int | None:
    """None if the block is not something that a table can hold."""
    return len(block) if isinstance(block, MatrixBlock) or (_is_plain_array(block) and block.ndim) else None


def _is_plain_array(value: Any) -> bool:
    """A saved array has no Python objects, named fields or mask."""
    if not isinstance(value, np.ndarray) or isinstance(value, np.ma.MaskedArray):
        return False
    return not value.dtype.hasobject and value.dtype.names is None


def _read_fields(parameters_type: type[Parameters]) -> list[FieldSpec]:
    owner = parameters_type.__name__
    if "__dataclass_fields__" not in vars(parameters_type):
        raise SettingError(f"Put @dataclass(frozen=True, kw_only=True, eq=False) above class {owner}.")
    annotations = get_type_hints(parameters_type, include_extras=True)
    specs: list[FieldSpec] = []
    for declared in fields(parameters_type):
        if declared.name == "history":
            continue
        annotation, optional = _without_none(annotations[declared.name])
        kind = _kind_of(annotation)
        has_default = declared.default is not MISSING or declared.default_factory is not MISSING
        name = _saved_name(declared.name, kind)
        if kind is not Kind.FACT and not re.fullmatch(NAME, name):
            raise SettingError(f"The name of {owner}.{declared.name} must be made of lower-case words and digits.")
        if any((other.kind, other.name) == (kind, name) for other in specs):
            raise SettingError(f"{owner} has two fields that would be saved as the {kind.value} {name!r}. Rename one.")
        specs.append(FieldSpec(declared.name, name, kind, annotation, optional, has_default))
    return specs


def with_prefix(prefix: str, tables: Mapping[str, T]) -> dict[str, T]:
    return {f"{prefix}-{name}": table for name, table in tables.items()}


def under_prefix(prefix: str, tables: Mapping[str, T]) -> dict[str, T]:
    """The inverse of `with_prefix`, which leaves out the tables that have another prefix."""
    start = f"{prefix}-"
    return {name.removeprefix(start): table for name, table in tables.items() if name.startswith(start)}


def _kind_of(annotation: Any) -> Kind:
    origin = get_origin(annotation) or annotation
    if origin is Annotated:
        inner, *marks = get_args(annotation)
        return next((mark for mark in marks if isinstance(mark, Kind)), _kind_of(inner))
    if origin is np.ndarray or origin is get_origin(Array):
        return Kind.ARRAY
    return Kind.PART if origin is Part else Kind.FACT


def _saved_name(field_name: str, kind: Kind) -> str:
    if kind is Kind.FACT:
        return field_name
    side = {Kind.USER_TABLE: "user_", Kind.ITEM_TABLE: "item_"}.get(kind, "")
    return field_name.removeprefix(side).replace("_", "-")


def _entries(named: NamedParameters, kind: Kind) -> dict[str, Any]:
    return {
        Kind.USER_TABLE: named.users,
        Kind.ITEM_TABLE: named.items,
        Kind.ARRAY: named.arrays,
        Kind.PART: named.facts.get("parts", {}),
        Kind.FACT: named.facts,
    }[kind]


def _without_none(annotation: Any) -> tuple[Any, bool]:
    """The annotation without its `| None`, and whether it had one."""
    if get_origin(annotation) not in (Union, UnionType) or NoneType not in get_args(annotation):
        return annotation, False
    others = [option for option in get_args(annotation) if option is not NoneType]
    return others[0] if len(others) == 1 else Any, True


def _to_json(value: Any) -> Any:
    if is_dataclass(value):
        return {declared.name: _to_json(getattr(value, declared.name)) for declared in fields(value)}
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise SettingError(f"A dict among a model's parameters must have text keys to be saved, not {key!r}.")
        return {key: _to_json(element) for key, element in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json(element) for element in value]
    return value.item() if isinstance(value, np.generic) else value


def _from_json(annotation: Any, value: Any) -> Any:
    """Rebuild the dataclasses and the tuples that `_to_json` took apart."""
    annotation, _ = _without_none(annotation)
    origin = get_origin(annotation) or annotation
    arguments = get_args(annotation)
    if value is None:
        return None
    if isinstance(origin, type) and is_dataclass(origin):
        annotations = get_type_hints(origin)
        return origin(**{name: _from_json(annotations[name], element) for name, element in value.items()})
    if origin is dict and arguments:
        return {key: _from_json(arguments[1], element) for key, element in value.items()}
    if origin is list and arguments:
        return [_from_json(arguments[0], element) for element in value]
    if origin is tuple:
        if not arguments or arguments[-1] is Ellipsis:
            arguments = (arguments[0] if arguments else Any,) * len(value)
        return tuple(map(_from_json, arguments, value))
    return value
