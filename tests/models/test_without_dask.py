"""A loaded model needs no Dask, and works wherever a plain Python object does."""

import ast
import multiprocessing
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import daskrec
from daskrec import _api
from daskrec.errors import SettingError
from daskrec.models.queries import FEW_PAIRS, FEW_USERS
from daskrec.registry import MODELS

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"user": RNG.integers(0, 60, 900), "item": RNG.integers(0, 40, 900)})
ROWS["value"] = RNG.integers(1, 6, 900)
ROWS["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 200, 900), "D")
USERS, ITEMS = RNG.integers(0, 60, FEW_PAIRS + 1), RNG.integers(0, 40, FEW_PAIRS + 1)

QUERIES = f"""
import sys
from contextlib import suppress
import numpy as np
import daskrec
from daskrec.errors import SettingError

for path in sys.argv[1:]:
    model = daskrec.load(path)
    assert len(model.recommend([1, 999], n=3, sold_within=500)) == 6
    assert model.recommend(np.arange({FEW_USERS} + 1), n=2)["user"].nunique() == {FEW_USERS} + 1
    assert np.isfinite(model.predict([1], [2])).all()
    assert np.isfinite(model.predict(np.arange({FEW_PAIRS} + 1) % 60, 2)).all()
    model.lists(n=2).write(path + ".parquet")
    assert len(model.bought_together([1], n=3, min_orders=1, novelty=0.5)) == 1  # only item 35 shares a day
    assert len(model.audience([1], n=3)) == 3
    assert len(model.recommend_for({{1: 5, 2: 4}}, n=3)) == 3
    assert len(model.recommend_for({{1: 5, 2: 4}}, n=3, user=1)) == 3
    queries = lambda: model.explain(1, 2), lambda: model.similar_items([1], n=30), lambda: model.similar_users([1])
    for query in queries:
        with suppress(SettingError):  # not every model has these
            query()
    assert not {{"dask", "distributed"}} & sys.modules.keys(), path
"""


def python(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def matrix_of(kind):
    return daskrec.pivot(daskrec.read_log(ROWS, user="user", item="item", time="time", **{kind: "value"}))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"
    daskrec.ImplicitALS(iterations=2).fit(matrix_of("value")).save(path)
    return path


@pytest.fixture(scope="module", params=["value", "rating"])
def every_saved_model(request, tmp_path_factory):
    matrix = matrix_of(request.param)
    folder = tmp_path_factory.mktemp("models")
    for name, cls in MODELS.items():
        try:
            cls().check_kind(matrix.facts.kind)
        except SettingError:
            continue
        cls().fit(matrix).save(folder / name)
    return sorted(folder / name for name in MODELS if (folder / name).exists())


def test_every_loaded_model_answers_without_importing_dask(every_saved_model):
    python("-c", QUERIES, *every_saved_model)


def test_small_queries_do_not_wait_for_a_cluster_that_has_no_workers(every_saved_model):
    def answers(path):
        model = daskrec.load(path)
        found = [model.recommend([1, 999], n=3), model.recommend_for({1: 5, 2: 4}, n=3), model.predict([1], [2])]
        for query in lambda: model.explain(1, 2), lambda: model.similar_items([1], n=3):
            with suppress(SettingError):  # not every model has these
                found.append(query())
        return [str(answer) for answer in found]

    paths = [path for path in every_saved_model if path.name != "user-knn"]  # which searches through all users
    expected = [answers(path) for path in paths]
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=0, **options) as cluster, Client(cluster), dask.config.set({"daskrec.patience": 0.1}):
        assert [answers(path) for path in paths] == expected


@pytest.mark.parametrize("command", ["recommend --users 1,2", "similar --items 1", "explain --user 1 --item 2"])
def test_a_query_as_a_command_imports_only_its_own_model(command, saved):
    name, *options = command.split()
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    imported = set(
        python("-c", f"{report}; from daskrec.cli import main; main()", name, saved, *options).stderr.split()
    )
    assert "daskrec.models.implicit_als" in imported
    assert not imported & {"dask", "distributed", "optuna", "daskrec.evaluation", "daskrec.models.hybrid"}


def test_the_public_names_are_the_same_for_type_checkers():
    nodes = ast.walk(ast.parse(Path(_api.__file__).read_text("utf-8")))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module != "typing"]
    typed = {(node.module, alias.name) for node in imports for alias in node.names}
    assert typed == {(module, name) for module, names in _api.MODULES.items() for name in names}


def load_and_predict(path):
    return daskrec.load(path).predict(USERS, ITEMS)


def with_scores(pairs, model):
    return pairs.assign(score=model.predict(pairs["user"], pairs["item"]))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_forked_child_answers_large_queries(saved):
    with daskrec.cluster(threads=2, dashboard_port=None):
        expected = load_and_predict(saved)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            np.testing.assert_array_equal(
                pool.apply_async(daskrec.load(saved).predict, (USERS, ITEMS)).get(300), expected
            )


@pytest.mark.parametrize("workers", [1, 2])
def test_a_model_works_in_the_users_own_graph(workers, saved):
    import cloudpickle

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    pairs = pd.DataFrame({"user": USERS, "item": ITEMS})
    expected = load_and_predict(saved)
    with daskrec.cluster(workers=workers, threads=1, dashboard_port=None) as client:
        fresh = daskrec.ImplicitALS(iterations=2).fit(matrix_of("value"))
        for model in daskrec.load(saved), fresh, pickle.loads(pickle.dumps(fresh)):
            meta = pairs[:0].assign(score=np.float32(0))
            scored = dd.from_pandas(pairs, npartitions=2).map_partitions(with_scores, model, meta=meta).compute()
            np.testing.assert_allclose(scored["score"], expected, atol=1e-4)
            pd.testing.assert_frame_equal(client.submit(model.recommend, [1]).result(300), model.recommend([1]))
        for future in [client.submit(load_and_predict, saved, pure=False) for _ in range(workers)]:
            np.testing.assert_array_equal(future.result(300), expected)
