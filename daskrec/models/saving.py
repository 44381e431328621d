"""A fitted model in a saved folder. docs/formats.md describes the files."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from daskrec import engine
from daskrec.engine.saved_folders import saving
from daskrec.matrix import Interactions, storage
from daskrec.models.fitted import Fitted
from daskrec.models.live_scores import LiveScore
from daskrec.models.parameters import NamedParameters
from daskrec.storage.outputs import StorePath
from daskrec.storage.store import Lineage, Reader

if TYPE_CHECKING:
    from daskrec.models.base import Model


def save_fitted(fitted: Fitted, model: str, store_path: StorePath) -> None:
    """Write the folder of a model that is registered under the name `model`."""
    named = fitted.named
    with engine.stage("save"), saving(store_path, "model", fitted.matrix.facts.sources, fitted.lineage) as writer:
        storage.write(fitted.matrix, writer)
        names = {part: list(getattr(named, part)) for part in ("users", "items", "arrays")}
        writer.facts |= {"model": model, "settings": fitted.settings, "learnt": names}
        writer.facts |= {"facts": named.facts, "history": named.history}
        writer.facts["live_scores"] = [asdict(score) for score in fitted.live_scores]
        for side, tables in ("user", named.users), ("item", named.items):
            for name, table in tables.items():
                writer.row_blocks(f"{side}-{name}", f"{side}s", table, storage.TABLE_BLOCK)
        for name, array in named.arrays.items():
            writer.array(f"array-{name}", array)


def read_fitted(reader: Reader, model: "Model") -> Fitted:
    """`model` has the saved settings."""
    saved_matrix, contents = storage.read_with_contents(reader)
    names = reader.facts["learnt"]
    named = NamedParameters(
        {name: contents.row_blocks(f"user-{name}", storage.TABLE_BLOCK) for name in names["users"]},
        {name: contents.row_blocks(f"item-{name}", storage.TABLE_BLOCK) for name in names["items"]},
        {name: contents.array(f"array-{name}") for name in names["arrays"]},
        reader.facts["facts"],
        reader.facts["history"],
    )
    matrix = Interactions.of(saved_matrix)
    folder = reader.store_path.address
    lineage = Lineage({folder: reader.facts["data"]})
    fitted = Fitted.from_named(model, matrix, named, (*matrix.facts.sources, folder), lineage)
    return replace(fitted, live_scores=tuple(map(LiveScore.from_dict, reader.facts.get("live_scores", ()))))
