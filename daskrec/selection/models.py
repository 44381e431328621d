"""The models that `compare` and `tune` are handed, which they never change."""

from typing import Any

from daskrec.models.base import Model
from daskrec.registry import model_type


def model_of(given: Any) -> Model:
    """A new, unfitted model from a name, a class or another model."""
    if isinstance(given, Model):
        return type(given)(**given.get_params())
    if isinstance(given, type) and issubclass(given, Model):
        return given()
    return model_type(str(given))()


def changed_settings(model: Model) -> dict[str, Any]:
    """The model's settings that differ from its defaults."""
    usual = type(model)().get_params()
    return {name: value for name, value in model.get_params().items() if value != usual[name]}
