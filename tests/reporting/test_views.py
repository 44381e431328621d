"""Notebook views and plots."""

import io
import re
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec.registry import MODELS
from tests.samples import log_of, shop, table

MARKUP = "<script>alert('x')</script> $a_b_c$"


def parsed(thing):
    return ElementTree.fromstring(thing._repr_html_())


def text(thing):
    return " ".join(parsed(thing).itertext())


@pytest.fixture
def pyplot():
    pytest.importorskip("matplotlib").use("agg")
    from matplotlib import pyplot

    yield pyplot
    pyplot.close("all")


@pytest.fixture(scope="module")
def matrix():
    return daskrec.pivot(log_of(shop()), blocks=3)


def test_a_log_shows_its_columns_as_text_without_reading(tmp_path):
    path = tmp_path / "a&b.csv"
    shop().rename(columns={"item": MARKUP}).to_csv(path, index=False)
    log = daskrec.read_log(path, "user", MARKUP, exclude_items=range(10_000), min_user_interactions=2)
    path.unlink()
    assert MARKUP in text(log)
    assert "a&b.csv" in text(log)
    assert not list(parsed(log).iter("script"))
    assert len(log._repr_html_()) < 3000


def test_the_block_map_accounts_for_every_pair_even_after_the_cluster_closes():
    with daskrec.cluster(dashboard_port=None):
        matrix = daskrec.pivot(log_of(shop()), blocks=3)
        dense = matrix.to_scipy().toarray()
        assert len(matrix.by_item) == 60  # this side is made, and then drawn, once something asks for it
    for picture, side in zip(parsed(matrix).iter("svg"), (dense, dense.T), strict=True):
        blocks = [[int(n.replace(",", "")) for n in re.findall(r"[\d,]+", hint.text)] for hint in picture.iter("title")]
        assert len(blocks) == (3 if side is dense else 1)
        assert [pairs for _, _, pairs in blocks] == [np.count_nonzero(side[a : b + 1]) for a, b, _ in blocks]
        assert sum(pairs for _, _, pairs in blocks) == matrix.nnz
    assert "120 users × 60 items" in text(matrix)
    assert "2025-01-01 to 2025-07-19" in text(matrix)


def test_many_stripes_are_drawn_in_groups_and_one_cell_is_enough(tmp_path):
    matrix = daskrec.pivot(log_of(shop()), blocks=40)
    assert len(list(next(parsed(matrix).iter("svg")))) == 32
    matrix.save(tmp_path / "matrix")
    assert len(list(parsed(daskrec.Interactions.open(tmp_path / "matrix")).iter("svg"))) == 1
    assert "1 (100% of the cells)" in text(daskrec.pivot(log_of(table([(1, 1, 1)]))))


@pytest.mark.parametrize("name", MODELS)
def test_every_model_has_a_view_before_and_after_its_fit(name, pyplot):
    quick = {"factors": 4, "iterations": 1, "epochs": 1}
    model = MODELS[name](**{key: value for key, value in quick.items() if key in MODELS[name].setting_names()})
    assert "not fitted" in text(model)
    with pytest.raises(daskrec.DaskrecError, match="not been fitted"):
        model.plot_history()
    model.fit(log_of(shop(), "rating" if name == "explicit-als" else "value"))
    assert "120 users, 60 items" in text(model)
    assert all(f"{key}={value!r}" in text(model) for key, value in model.get_params().items())
    if list(parsed(model).iter("polyline")):
        model.plot_history().savefig(io.BytesIO())
    else:
        with pytest.raises(daskrec.DaskrecError, match="no learning curve"):
            model.plot_history()


def test_a_view_tells_the_settings_of_the_fit_from_later_ones(matrix):
    model = daskrec.ImplicitALS(factors=4, iterations=2).fit(matrix).set_params(factors=9)
    assert re.search(r"settings factors=4.* for the next fit factors=9 ", text(model))


def test_the_learning_curves_are_the_history(pyplot):
    model = daskrec.ExplicitALS(factors=4, iterations=3).fit(*daskrec.split(log_of(shop(), "rating"), by="random"))
    loss, rmse = model.plot_history().axes
    drawn = [line.get_ydata() for line in (*loss.lines, *rmse.lines)]
    np.testing.assert_array_equal(drawn, model.history[["loss", "train_rmse", "validation_rmse"]].T)


def test_the_long_tail_is_the_sorted_counts(pyplot):
    buyers = [6, 1, 1, 1, 1]
    rows = [(user, item, 5) for item, count in enumerate(buyers) for user in range(count)]
    sizes, shares = daskrec.pivot(log_of(table([*rows, (0, "returned", -1)]))).plot_long_tail().axes
    assert sizes.lines[0].get_ydata().tolist() == buyers
    assert sizes.lines[1].get_ydata().tolist() == [5, 1, 1, 1, 1, 1]
    np.testing.assert_allclose(shares.lines[0].get_ydata(), [0, 0.6, 0.7, 0.8, 0.9, 1])
    assert shares.lines[0].get_label() == "the top 20% of items have 60%"


def test_components_show_their_heaviest_items_by_name(pyplot):
    frame = shop().assign(item=lambda rows: rows.item.str[3:].astype(int))
    model = daskrec.NMF(factors=4, iterations=20).fit(log_of(frame))
    top = model.item_factors["factor_2"].nlargest(3)
    names = pd.Series({f"{top.index[0]}.0": "$a_b_c$", top.index[1]: None, top.index[2]: "x\n" * 99})
    figure = model.plot_components(3, names, components=[2, 0])
    figure.savefig(io.BytesIO())
    assert [bar.get_width() for bar in figure.axes[0].patches] == top.tolist()
    shown = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert shown == ["$a_b_c$", str(top.index[1]), "x " * 15 + "x…"]
    assert len(model.plot_components().axes) == 4
    for wrong in {"n": 0}, {"components": [4]}, {"components": []}, {"names": frame}:
        with pytest.raises(daskrec.DaskrecError):
            model.plot_components(**wrong)


def test_a_plot_without_matplotlib_says_what_to_install(monkeypatch, matrix):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "daskrec.reporting.plots", raising=False)
    with pytest.raises(daskrec.DaskrecError, match=r"daskrec\[plot\]"):
        matrix.plot_long_tail()
