"""Which models take part in a comparison."""

import os
from collections.abc import Iterable, Mapping
from itertools import chain, count
from pathlib import PurePath
from typing import Any

from daskrec.errors import SettingError
from daskrec.ingest import Log
from daskrec.ingest.frames import is_frame
from daskrec.ingest.id_lists import has_table_suffix
from daskrec.ingest.lists import ExternalLists, as_lists
from daskrec.kernels.events import DAY
from daskrec.matrix import Interactions
from daskrec.models.base import Model
from daskrec.models.baselines import BuyAgain, Popular
from daskrec.models.counting import RECENT_DAYS
from daskrec.models.hybrid import FactorizationMachine, Hybrid
from daskrec.models.item_to_item.knn import ItemKNN
from daskrec.registry import MODELS
from daskrec.selection.models import changed_settings, model_of

HALF_LIFE = 60  # days, of the recent form of "buy again"
Entrant = Model | ExternalLists


def label_of(model: Model) -> str:
    """Its name, with the settings that are not the defaults."""
    changed = ", ".join(f"{name}={value}" for name, value in changed_settings(model).items())
    return f"{model.name} ({changed})" if changed else model.name


def chosen(models: Any, data: Log | Interactions) -> dict[str, Entrant]:
    """The models and the lists that were asked for, by label, each checked against the data."""
    found: dict[str, Entrant] = {}
    if isinstance(models, Mapping):
        if any(isinstance(given, list | tuple) and not all(map(_is_path, given)) for given in models.values()):
            raise SettingError('A dict of models has labels for keys. Give lists by user as {"label": lists}.')
        found = {str(label): _entrant(given) for label, given in models.items()}
    else:
        several = isinstance(models, Iterable) and not isinstance(models, str) and not is_frame(models)
        for entrant in map(_entrant, models if several else [models]):
            found[label_of(entrant) if isinstance(entrant, Model) else _label_of_lists(entrant, found)] = entrant
    if not found:
        raise SettingError("models is empty. Name some, or leave it out to compare all that suit the log.")
    described = data if isinstance(data, Log) else data.facts
    for entrant in found.values():
        if isinstance(entrant, Model):
            entrant.check_kind(described.kind)
        else:
            entrant.log(described.settings)
    return found


def models_among(entrants: Mapping[str, Entrant]) -> list[Model]:
    return [entrant for entrant in entrants.values() if isinstance(entrant, Model)]


def planned_costs(entrants: Mapping[str, Entrant]) -> dict[str, float]:
    """Roughly how long each entrant takes beside the others, in the order in which they run.

    Lists that were made elsewhere go first, so that a fault in their file shows before any long training.
    """
    costs = {label: 0.2 for label, entrant in entrants.items() if not isinstance(entrant, Model)}
    for label, entrant in entrants.items():
        if isinstance(entrant, Model):
            costs[label] = 0.2 if isinstance(entrant, Popular) else 6.0 if entrant.name == "auto" else 1.0
    return costs


def names_lists(text: str) -> bool:
    """Whether text among the models is the path of some lists, and not the name of a model."""
    return text not in MODELS and (has_table_suffix(text) or "/" in text or os.path.exists(text))  # noqa: PTH110


def files_of(entrants: Mapping[str, Entrant]) -> list[str]:
    return [name for one in entrants.values() if isinstance(one, ExternalLists) for name in one.open().files]


def _is_path(given: Any) -> bool:
    return isinstance(given, os.PathLike) or (isinstance(given, str) and names_lists(given))


def _entrant(given: Any) -> Entrant:
    if isinstance(given, Model | type) or (isinstance(given, str) and not names_lists(given)):
        return model_of(given)
    return as_lists(given)


def _label_of_lists(lists: ExternalLists, taken: Mapping[str, Entrant]) -> str:
    is_path = isinstance(lists.source, str | os.PathLike)
    name = PurePath(str(lists.source).partition("?")[0]).name if is_path else "your lists"
    labels = chain([name], (f"{name} ({number})" for number in count(2)))
    return next(label for label in labels if label not in taken)


def applicable(train: Interactions, repeats: bool, features: bool) -> dict[str, Model]:
    """Every model that suits the data, with its default settings, and the stronger forms of the baselines.

    Without features, the factorization machine is the same as Hybrid. The baselines come first, and so win a tie.
    """
    facts = train.facts
    models = [known() for known in MODELS.values() if features or known is not FactorizationMachine]
    if facts.has_time and facts.last_time - facts.first_time > 2 * RECENT_DAYS * DAY:
        models += Popular(days=RECENT_DAYS), BuyAgain(half_life=HALF_LIFE, days=RECENT_DAYS)
    if facts.kind == "rating":
        models.append(ItemKNN(similarity="cosine"))  # its predicted ratings make poor lists
        models += [type(model)(loss="squared") for model in models if isinstance(model, Hybrid)]
    models = [model for model in models if _suits(model, facts.kind) and (repeats or not model.lists_seen)]
    models = [model for model in models if facts.has_time or not model.needs_times]
    return {label_of(model): model for model in sorted(models, key=lambda model: not isinstance(model, Popular))}


def _suits(model: Model, kind: str) -> bool:
    try:
        model.check_kind(kind)
    except SettingError:
        return False
    return True
