"""A user's own model: registering it, and keeping its typed parameters."""

import subprocess
import sys
from dataclasses import dataclass, replace
from inspect import signature
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec import registry
from daskrec.errors import SettingError, StoreError
from daskrec.extending import DenseScorer, ItemTable, Parameters, RowBlocks, UserTable, number
from daskrec.models.parameters import Part
from daskrec.ranking import dense

ROOT = Path(__file__).parents[2]
RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"user": RNG.integers(0, 40, 400), "item": RNG.integers(0, 25, 400)})
MATRIX = daskrec.pivot(daskrec.read_log(ROWS, user="user", item="item"))


@dataclass(frozen=True)
class Window:
    days: tuple[int, int]
    weights: dict[str, float]


@dataclass(frozen=True, kw_only=True, eq=False)
class Inner(Parameters):
    item_bias: ItemTable
    rank: int


@dataclass(frozen=True, kw_only=True, eq=False)
class GridParameters(Parameters):
    user_scores: UserTable
    offsets: np.ndarray
    windows: list[Window]
    inner: Part[Inner] | None = None
    item_unused: ItemTable | None = None


@dataclass(kw_only=True, eq=False)
class Grid(daskrec.Model):
    """Random scores, with NaN for the first item."""

    name = "grid"
    parameters_type = GridParameters
    search_space = {"spread": (0.5, 2.0)}  # noqa: RUF012

    spread: float = number(1.0)

    def _fit(self, matrix, options):
        scores = np.random.default_rng(1).normal(0, self.spread, matrix.shape).astype(np.float32)
        scores[:, 0] = np.nan
        inner = Inner(item_bias=RowBlocks.of(np.arange(matrix.shape[1])), rank=np.int64(3))
        return GridParameters(
            user_scores=RowBlocks.of(scores),
            offsets=np.zeros(matrix.shape[1], np.float32),
            windows=[Window((1, 7), {"a": 0.5})],
            inner=Part({"factors": 3}, inner),
        )

    def _scorer(self, fitted, repeats):
        offsets = fitted.parameters.offsets
        return DenseScorer(lambda users: users.tables["scores"] + offsets, len(offsets))


@pytest.fixture(autouse=True)
def nothing_registered(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


def test_a_dense_scorer_ranks_and_predicts_as_its_scores_say(monkeypatch):
    monkeypatch.setattr(dense, "BATCH_CELLS", 80)
    model = Grid().fit(MATRIX)
    scores = model.fitted.parameters.user_scores.whole()
    open_scores = np.where(np.isnan(scores) | (MATRIX.to_scipy().toarray() > 0), -np.inf, scores)
    top = model.recommend(MATRIX.users, n=4)
    np.testing.assert_array_equal(top["item"], np.argsort(-open_scores, axis=1)[:, :4].ravel())
    np.testing.assert_array_equal(model.predict(ROWS["user"], ROWS["item"]), scores[ROWS["user"], ROWS["item"]])
    with pytest.raises(SettingError, match="not in the model"):
        model.recommend_for([1, 2])


def test_a_model_loads_once_it_is_registered(tmp_path):
    model = Grid(spread=2).fit(MATRIX)
    model.save(tmp_path / "model")
    with pytest.raises(StoreError, match=r"'grid', which is not registered.*daskrec\.register"):
        daskrec.load(tmp_path / "model")
    assert daskrec.register(Grid) is Grid
    loaded = daskrec.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.recommend([3, 99]), model.recommend([3, 99]))
    parameters = loaded.fitted.parameters
    assert (loaded.spread, parameters.windows, parameters.item_unused) == (2, [Window((1, 7), {"a": 0.5})], None)
    assert (parameters.inner.settings, parameters.inner.parameters.rank) == ({"factors": 3}, 3)
    np.testing.assert_array_equal(parameters.inner.parameters.item_bias.whole(), np.arange(25))


def test_a_changed_class_migrates_what_was_saved(tmp_path, monkeypatch):
    @dataclass(frozen=True, kw_only=True, eq=False)
    class Later(GridParameters):
        version: int

    Grid().fit(MATRIX).save(tmp_path / "model")
    monkeypatch.setattr(daskrec.register(Grid), "parameters_type", Later)
    with pytest.raises(StoreError, match=r"no fact 'version'.*Later\.migrate"):
        daskrec.load(tmp_path / "model")
    Later.migrate = lambda named, settings: replace(named, facts={"version": 1} | named.facts)
    assert daskrec.load(tmp_path / "model").fitted.parameters.version == 1


def test_a_registered_model_joins_compare_and_tune():
    daskrec.register(Grid)
    assert list(registry.MODELS)[-1] == "grid"
    assert set(daskrec.compare(MATRIX, ["popular", "grid"], by="random").entries) == {"popular", "grid"}
    assert isinstance(daskrec.tune("grid", MATRIX, trials=2, by="random").model, Grid)


def test_a_setting_that_json_cannot_store_stops_the_save(tmp_path):
    @dataclass(kw_only=True, eq=False)
    class Picky(Grid):
        brands: frozenset = frozenset({"a"})

    with pytest.raises(StoreError, match="setting that is a frozenset"):
        Picky().fit(MATRIX).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_register_says_what_is_wrong_with_a_class():
    def subclass(decorator=dataclass(kw_only=True, eq=False), base=Grid, **members):  # noqa: B008
        return decorator(type("Other", (base,), {"name": "other"} | members))

    daskrec.register(daskrec.register(Grid))
    for wrong, message in [
        (Grid(), "takes a subclass"),
        (subclass(name="grid"), "'grid' is taken by .*Grid"),
        (subclass(name="nmf"), "'nmf' is taken by daskrec"),
        (subclass(name="My Model"), "lower-case"),
        (subclass(base=daskrec.Model), "must define _fit and _scorer"),
        (subclass(lambda cls: cls), "Put @dataclass"),
        (subclass(__annotations__={"depth": int}), "Other.depth needs a default"),
        (subclass(parameters_type=dict), "subclass of Parameters"),
        (subclass(parameters_type=type("Bare", (Parameters,), {})), "above class Bare"),
    ]:
        with pytest.raises(SettingError, match=message):
            daskrec.register(wrong)
    assert "other" not in registry.MODELS


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"user_scores": np.zeros(40)}, "must be RowBlocks"),
        ({"user_scores": RowBlocks.of(np.zeros(25))}, "has 25 rows, and should have 40"),
        ({"offsets": [1, 2]}, "must be a NumPy array"),
        ({"windows": {1, 2}}, "cannot be saved"),
        ({"windows": [Window((1, 7), {3: 0.5})]}, "must have text keys to be saved, not 3"),
        ({"history": [{"loss": np.zeros(2)}]}, "cannot be saved"),
        ({"offsets": np.zeros(25, [("a", float)])}, "must be a NumPy array"),
        ({"popularity": np.zeros(24)}, "one score for each of the 25 items"),
        ({"user_scores": MATRIX.by_user.map(lambda block: np.zeros(len(block) - 1))}, "has 39 rows for 40 users"),
        ({"user_scores": MATRIX.by_user.map(lambda block: [0.0] * len(block))}, "block of the user table 'scores'"),
    ],
)
def test_wrong_parameters_are_refused_by_the_fit(change, message):
    class Wrong(Grid):
        def _fit(self, matrix, options):
            return replace(super()._fit(matrix, options), **change)

    with pytest.raises(SettingError, match=message):
        Wrong().fit(MATRIX)


@pytest.mark.parametrize("name", registry.MODELS)
def test_a_built_in_model_declares_its_name_and_what_fit_takes(name):
    cls = registry.MODELS[name]
    assert daskrec.register(cls).name == name
    assert cls.takes == signature(cls.fit).parameters.keys() - {"self", "data", "checkpoint"}


def test_a_class_of_a_script_works_on_worker_processes(tmp_path):
    example = (ROOT / "docs" / "own-model.md").read_text("utf-8").split("```")[1].removeprefix("python")
    classes = example[: example.index("log = ")]
    job = """
if __name__ == "__main__":
    import pandas as pd
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"user": rng.integers(0, 40, 400), "item": rng.integers(0, 25, 400)})
    log = daskrec.read_log(rows, user="user", item="item")
    expected = Taste().fit(log).recommend_all(n=3).compute()
    with daskrec.cluster(workers=2, threads=1, dashboard_port=None):
        model = Taste().fit(daskrec.pivot(log, blocks=2))
        found = model.recommend_all(n=3).compute()
        model.save("model")
    assert found["item"].tolist() == expected["item"].tolist()
    assert daskrec.load("model").recommend([0], n=3)["item"].tolist() == expected["item"].tolist()[:3]
"""
    (tmp_path / "script.py").write_text(f"from __future__ import annotations\n{classes}{job}", "utf-8")
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
