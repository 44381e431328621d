"""A fitted model in a saved folder. docs/formats.md describes the files."""

from typing import TYPE_CHECKING

from daskrec import engine
from daskrec.matrix import Interactions, storage
from daskrec.models.fitted import Fitted
from daskrec.models.parameters import NamedParameters
from daskrec.storage.outputs import Place
from daskrec.storage.store import Lineage, Reader, saving

if TYPE_CHECKING:
    from daskrec.models.base import Model


def save_fitted(fitted: Fitted, model: str, place: Place) -> None:
    """Write the folder of a model that is registered under the name `model`."""
    learnt = fitted.named
    with saving(place, "model", fitted.matrix.facts.sources, fitted.lineage) as writer, engine.stage("save"):
        storage.write(fitted.matrix, writer)
        names = {part: list(getattr(learnt, part)) for part in ("users", "items", "arrays")}
        writer.facts |= {"model": model, "settings": fitted.settings, "learnt": names}
        writer.facts |= {"facts": learnt.facts, "history": learnt.history}
        for side, tables in ("user", learnt.users), ("item", learnt.items):
            for name, table in tables.items():
                writer.row_blocks(f"{side}-{name}", table)
        for name, array in learnt.arrays.items():
            writer.array(f"array-{name}", array)


def read_fitted(reader: Reader, model: "Model") -> Fitted:
    """`model` has the saved settings."""
    names = reader.facts["learnt"]
    learnt = NamedParameters(
        {name: reader.row_blocks(f"user-{name}") for name in names["users"]},
        {name: reader.row_blocks(f"item-{name}") for name in names["items"]},
        {name: reader.array(f"array-{name}") for name in names["arrays"]},
        reader.facts["facts"],
        reader.facts["history"],
    )
    matrix = Interactions.of(storage.read(reader))
    folder = reader.place.address
    lineage = Lineage({folder: reader.facts["data"]})
    return Fitted.from_named(model, matrix, learnt, (*matrix.facts.sources, folder), lineage)
