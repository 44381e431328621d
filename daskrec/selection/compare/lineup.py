"""Which models take part in a comparison."""

from collections.abc import Iterable, Mapping
from typing import Any

from daskrec.errors import SettingError
from daskrec.kernels.events import DAY
from daskrec.matrix import Interactions
from daskrec.models.base import Model
from daskrec.models.baselines import BuyAgain, Popular
from daskrec.models.hybrid import FactorizationMachine, Hybrid
from daskrec.models.item_to_item.knn import ItemKNN
from daskrec.registry import MODELS
from daskrec.selection.models import changed_settings, model_of

RECENT, HALF_LIFE = 14, 60  # days


def label_of(model: Model) -> str:
    """Its name, with the settings that are not the defaults."""
    changed = ", ".join(f"{name}={value}" for name, value in changed_settings(model).items())
    return f"{model.name} ({changed})" if changed else model.name


def chosen(models: Any, kind: str) -> dict[str, Model]:
    """The models that were asked for, by label."""
    if isinstance(models, Mapping):
        found = {str(label): model_of(model) for label, model in models.items()}
    else:
        several = isinstance(models, Iterable) and not isinstance(models, str)
        found = {label_of(model): model for model in map(model_of, models if several else [models])}
    if not found:
        raise SettingError("models is empty. Name some, or leave it out to compare all that suit the log.")
    for model in found.values():
        model.check_kind(kind)
    return found


def applicable(train: Interactions, repeats: bool, features: bool) -> dict[str, Model]:
    """Every model that suits the data, as it comes, and the stronger forms of the baselines.

    Without features, the factorization machine is the same as Hybrid. The baselines come first, and so win a tie.
    """
    facts = train.facts
    models = [known() for known in MODELS.values() if features or known is not FactorizationMachine]
    if facts.has_time and facts.last_time - facts.first_time > 2 * RECENT * DAY:
        models += Popular(days=RECENT), BuyAgain(half_life=HALF_LIFE, days=RECENT)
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
