import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskrec
from daskrec.errors import StoreError
from daskrec.selection.compare.report.charts import Axis
from tests.samples import log_of, shop

NASTY = '</title><script>document.title="x"</script><img src=x> & "é" $a$ ' + "long " * 20


@pytest.fixture(scope="module")
def comparison():
    frame = shop().assign(user=lambda frame: "<b>" + frame["user"].astype(str))
    models = {NASTY: daskrec.ImplicitALS(factors=4), "popular": "popular", "again": "buy-again"}
    return daskrec.compare(log_of(frame), models, names=dict.fromkeys(frame["item"], NASTY), examples=2)


@pytest.mark.parametrize("width", [1280, 390])
def test_the_report_stands_alone_and_shows_text_as_text(comparison, page, width, tmp_path):
    comparison.save(tmp_path / "report.html")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((tmp_path / "report.html").as_uri())
    assert len(requests) == 1 and page.title() == "Model comparison"
    assert not page.locator("script, img, link, h3 b").count()
    assert page.locator("h3").all_text_contents() == [f"Customer {example.user}" for example in comparison.examples]
    assert page.locator("li bdi").first.text_content() == NASTY
    assert page.locator(".quality tbody tr td:nth-child(2)").all_text_contents() == [
        f"{v:.4f}" for v in comparison.table["ndcg"]
    ]
    lists = (items for one in comparison.examples for task in one.lists.values() for items in task.values())
    assert page.locator("li.hit").count() <= sum(item["hit"] for items in lists for item in items)
    assert (page.locator(".chart circle").count(), page.locator(".curves polyline").count()) == (5, 1)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_no_column_is_off_screen_on_a_laptop(comparison, page):
    page.set_content(comparison.to_html())
    page.get_by_text("All the figures").first.click()
    assert page.locator(".scroll:visible").evaluate_all("all => all.map(n => n.scrollWidth - n.clientWidth)") == [0, 0]


def test_the_leaders_hit_rate_is_put_into_words(comparison):
    task = comparison.tasks["new"]
    assert f"{task.standings[0].evaluation['hit_rate']:.0%} had a hit in their list" in comparison.to_html()


def test_a_report_on_ratings_speaks_of_no_purchases_and_of_its_own_list_length():
    html = daskrec.compare(log_of(shop(), "rating"), ["popular", "item-knn"], n=5).to_html()
    assert not re.findall(r"bought|\bbuy|customer|product|bestseller|@10", html, re.IGNORECASE)
    assert "<dt>@5</dt>" in html


def test_the_notebook_view_escapes_too(comparison):
    assert "<script" not in comparison._repr_html_() and "&lt;script" in comparison._repr_html_()


def test_one_test_user_makes_a_report_without_an_interval():
    frame = shop(300)
    found = daskrec.compare(
        log_of(frame[:-1], "rating"), "explicit-als", test=log_of(frame[-1:].assign(rating=5), "rating")
    )
    assert "nan" not in found.to_html().lower()


def test_the_report_never_replaces_the_log(tmp_path):
    shop(300).to_csv(path := tmp_path / "log.csv")
    with pytest.raises(StoreError, match="would replace"):
        daskrec.compare(daskrec.read_log(path, "user", "item"), "popular").save(path)


@given(
    st.lists(st.floats(-(2.0**50), 2.0**50, width=32).filter(lambda x: abs(x) > 1e-9 or not x), min_size=1, max_size=4)
)
def test_an_axis_covers_its_values_with_a_few_distinct_ticks(values):
    axis = Axis(values, 0, 100)
    assert all(0 <= axis(value) <= 100 for value in values)
    assert axis.ticks[0] - axis.step / 1e6 <= min(values) and max(values) <= axis.ticks[-1] + axis.step / 1e6
    assert 2 <= len(set(map(axis.text, axis.ticks))) == len(axis.ticks) <= 8


@pytest.fixture(scope="module")
def backtest():
    frame = shop(9000, users=60, items=400)
    lists = daskrec.Popular().fit(log_of(frame[:3000])).recommend(frame["user"].unique())
    models = {
        "Last year's e-mail, as the agency sent it to everyone": lists,
        "item-knn": "item-knn",
        "popular": "popular",
    }
    return daskrec.backtest(log_of(frame), models, periods=3, days=40)


@pytest.mark.parametrize("width", [1280, 390])
def test_a_manager_sees_the_verdict_the_winner_and_whole_names(backtest, page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.set_content(backtest.to_html())
    verdict = page.locator(".verdict").text_content()
    assert "clearly ahead" in verdict or "too close to call" in verdict
    for winner in ".verdict", ".row.best .name", ".row.best circle":
        box = page.locator(winner).bounding_box()
        assert box["x"] >= 0 and box["x"] + box["width"] <= width and box["y"] + box["height"] <= 800
    clipped = "nodes => nodes.filter(node => node.scrollWidth > node.clientWidth + 1).length"
    assert not page.locator(".name, h4, li, dt").evaluate_all(clipped)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".trend circle").count() == 9
    assert page.locator(".name small").count() == len(backtest.overall.entries)
    assert "made elsewhere" in page.locator(".name", has_text="the agency").text_content()
    assert re.fullmatch(r"\d\d? [A-Z][a-z]{2}", page.locator(".trend text").last.text_content())
    assert "the leader" in page.locator(".chart .key").text_content()
    assert page.locator("li.hit").count() and any(one.held_out_size > 10 for one in backtest.overall.examples)
    for article in page.locator("article").all():
        bought = article.locator(".facts > div:last-child bdi").all_text_contents()
        assert set(article.locator("li.hit bdi").all_text_contents()) <= set(bought)
