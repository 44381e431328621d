"""The models by name: daskrec's own, those that users register, and `load`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields
from inspect import isabstract
from pkgutil import resolve_name
from typing import Any, TypeVar

from daskrec.errors import SettingError, StoreError
from daskrec.models.base import Model
from daskrec.models.parameters import NAME, Parameters, field_specs
from daskrec.models.saving import read_fitted
from daskrec.storage.outputs import PathLike, StorePath
from daskrec.storage.store import Reader

M = TypeVar("M", bound=type[Model])

# From the simplest on, which is the order in which `compare` trains them.
_BUILT_IN = {
    "popular": "daskrec.models.baselines:Popular",
    "buy-again": "daskrec.models.baselines:BuyAgain",
    "item-knn": "daskrec.models.item_to_item.knn:ItemKNN",
    "rp3beta": "daskrec.models.item_to_item.models:RP3beta",
    "next-item": "daskrec.models.item_to_item.models:NextItem",
    "slim": "daskrec.models.item_to_item.models:SLIM",
    "ease": "daskrec.models.item_to_item.models:EASE",
    "user-knn": "daskrec.models.user_knn:UserKNN",
    "nmf": "daskrec.models.nmf:NMF",
    "implicit-als": "daskrec.models.implicit_als:ImplicitALS",
    "explicit-als": "daskrec.models.explicit_als:ExplicitALS",
    "hybrid": "daskrec.models.hybrid:Hybrid",
    "fm": "daskrec.models.hybrid:FactorizationMachine",
    "auto": "daskrec.auto:Auto",
}
_registered: dict[str, type[Model]] = {}


class _Models(Mapping[str, type[Model]]):
    """A built-in model is imported when it is looked up, so that loading one model does not import the others."""

    def __getitem__(self, name: str) -> type[Model]:
        return resolve_name(_BUILT_IN[name]) if name in _BUILT_IN else _registered[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*_BUILT_IN, *_registered])

    def __len__(self) -> int:
        return len(_BUILT_IN) + len(_registered)


MODELS = _Models()


def model_type(name: str) -> type[Model]:
    if name not in MODELS:
        raise SettingError(f"There is no model {name!r}. The models are {', '.join(MODELS)}.")
    return MODELS[name]


def register(cls: M) -> M:
    """Make a model class of your own known by its `name` to `load`, `compare` and `tune`. It may be a decorator.

    A class that is defined again, as when a notebook's cell is run twice, replaces its earlier definition.
    """
    _check_class(cls)
    holder = MODELS.get(cls.name)
    if holder is not None and _full_name(holder) != _full_name(cls):
        raise SettingError(
            f"The name {cls.name!r} is taken by {_full_name(holder)}. Give {cls.__name__} a name of its own."
        )
    if cls.name not in _BUILT_IN:
        _registered[cls.name] = cls
    return cls


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _check_class(cls: Any) -> None:
    if not (isinstance(cls, type) and issubclass(cls, Model)):
        raise SettingError(f"register takes a subclass of daskrec.Model, not {cls!r}.")
    if isabstract(cls):
        raise SettingError(f"{cls.__name__} must define {' and '.join(sorted(cls.__abstractmethods__))}.")
    name = getattr(cls, "name", None)
    if not (isinstance(name, str) and re.fullmatch(NAME, name)):
        raise SettingError(f'{cls.__name__} needs a name of lower-case words and hyphens, such as name = "my-model".')
    if "__dataclass_fields__" not in vars(cls) or cls.__hash__ is None:
        raise SettingError(f"Put @dataclass(kw_only=True, eq=False) directly above class {cls.__name__}.")
    for setting in fields(cls):
        if setting.default is MISSING and setting.default_factory is MISSING:
            raise SettingError(f"The setting {cls.__name__}.{setting.name} needs a default.")
    if not (isinstance(cls.parameters_type, type) and issubclass(cls.parameters_type, Parameters)):
        raise SettingError(f"{cls.__name__}.parameters_type must be a subclass of Parameters.")
    field_specs(cls.parameters_type)  # refuses fields that cannot be saved


def load(path: PathLike, storage_options: dict[str, Any] | None = None) -> Any:
    """Open a saved model. It answers queries without a cluster, and without importing Dask."""
    return Reader(StorePath(path, storage_options), "model").whole(_read_model)


def _read_model(reader: Reader) -> Model:
    name = reader.facts["model"]
    settings = reader.facts["settings"]
    release = reader.facts["daskrec"]
    if name not in MODELS:
        raise StoreError(
            f"{reader.store_path} holds a model {name!r}, which is not registered. If it is your own, pass its class "
            f"to daskrec.register before you load it. If not, it comes from daskrec {release}. "
            "Upgrade daskrec to open it."
        )
    cls = MODELS[name]
    if unknown := sorted(settings.keys() - set(cls.setting_names())):
        if name in _BUILT_IN:
            raise StoreError(f"{reader.store_path} holds a model of daskrec {release}. Upgrade daskrec to open it.")
        raise StoreError(f"{reader.store_path} was saved with the setting {unknown[0]!r}, which {cls.__name__} lacks.")
    return read_fitted(reader, cls(**settings)).as_model()
