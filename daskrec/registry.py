"""The models by name, and `load`."""

from typing import Any

from daskrec.errors import SettingError, StoreError
from daskrec.models.base import Model
from daskrec.models.baselines import BuyAgain, Popular
from daskrec.models.explicit_als import ExplicitALS
from daskrec.models.hybrid import FactorizationMachine, Hybrid
from daskrec.models.implicit_als import ImplicitALS
from daskrec.models.knn import ItemKNN, UserKNN
from daskrec.models.nmf import NMF
from daskrec.models.saving import read_fitted
from daskrec.selection.auto import Auto
from daskrec.storage.outputs import PathLike, Place
from daskrec.storage.store import Reader

# From the simplest on, which is the order in which `compare` trains them.
_TYPES: list[type[Model]] = [
    Popular,
    BuyAgain,
    ItemKNN,
    UserKNN,
    NMF,
    ImplicitALS,
    ExplicitALS,
    Hybrid,
    FactorizationMachine,
    Auto,
]
MODELS = {model.name: model for model in _TYPES}


def model_type(name: str) -> type[Model]:
    if name not in MODELS:
        raise SettingError(f"There is no model {name!r}. The models are {', '.join(MODELS)}.")
    return MODELS[name]


def load(path: PathLike, storage_options: dict[str, Any] | None = None) -> Any:
    """Open a saved model. It answers queries without a cluster."""
    return Reader(Place(path, storage_options), "model").whole(_read_model)


def _read_model(reader: Reader) -> Model:
    model = MODELS.get(reader.facts["model"])
    if model is None or reader.facts["settings"].keys() - set(model.setting_names()):
        release = reader.facts["daskrec"]
        raise StoreError(f"{reader.place} holds a model of daskrec {release}. Upgrade daskrec to open it.")
    return read_fitted(reader, model(**reader.facts["settings"])).as_model()
