"""The dashboard page and the performance report, in a browser."""

import re

import pytest

import daskrec
from daskrec import engine
from daskrec.engine.progress import listening
from daskrec.reporting.figures import figure
from daskrec.reporting.performance import performance_report, report_place
from tests.samples import log_of, shop

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)


@pytest.fixture(params=["embedded", "external"])
def client(request):
    address = request.getfixturevalue("scheduler") if request.param == "external" else None
    with daskrec.cluster(address, dashboard_port=0) as opened:
        yield opened


def test_the_curves_grow_during_a_fit(client, page):
    train, validation = daskrec.split(log_of(shop(), "rating"), by="random")
    requested, heights = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(client.dashboard_link)
    expect(page.locator("#stage")).to_have_text("Waiting for a job")

    def look(stage):
        """Holds the fit after each iteration, until the page shows it."""
        if stage.metrics and not stage.finished:
            for curve in "loss", "train RMSE", "validation RMSE":
                expect(page.locator(f'[data-curve="{curve}"] circle')).to_have_count(stage.done)
            expect(page.locator("#stage")).to_have_text("train explicit-als")
            expect(page.locator("#steps")).to_have_text(f"{stage.done}/4")
            expect(page.locator("#rate")).to_have_text(re.compile(r"^[\d.]+[kMG]?$"))
            expect(page.locator("#left")).to_have_text(re.compile(r"^\d+ (s|min)"))
            heights.append([float(dot.get_attribute("cy")) for dot in page.locator('[data-curve="loss"] circle').all()])

    with listening(look):
        model = daskrec.ExplicitALS(factors=4, iterations=4).fit(train, validation)

    assert [len(dots) for dots in heights] == [1, 2, 3, 4]
    assert heights[-1] == sorted(set(heights[-1]))  # the loss falls, and y runs down the page
    expect(page.locator("#stage")).to_have_text("train explicit-als (done)")
    expect(page.locator("#charts")).to_contain_text(f"validation RMSE {figure(model.history.validation_rmse.iloc[-1])}")
    expect(page.frame_locator("iframe").first.locator("canvas").first).to_be_visible()
    assert all(url.startswith(("http://127.0.0.1:", "data:", "blob:")) for url in requested)

    page.get_by_role("link", name="Status").click()
    page.get_by_role("link", name="daskrec").click()
    expect(page.locator("#stage")).to_have_text("train explicit-als (done)")


def test_earlier_stages_can_be_chosen_and_names_stay_text(page):
    name = "<img src=x> & <b>co</b>"
    with daskrec.cluster(dashboard_port=0) as client:
        for title, losses in (name, [5, 5, 5]), ("second", [2e20, float("nan")]):
            with engine.stage(title, len(losses)) as stage:
                for loss in losses:
                    stage.advance(loss=loss)
        with pytest.raises(KeyError), engine.stage("doomed"):
            raise KeyError
        page.goto(client.dashboard_link)
        expect(page.locator("#stage")).to_have_text("doomed (stopped)")
        expect(page.locator("circle")).to_have_count(1)
        page.get_by_role("cell", name=name).click()
        expect(page.locator("circle")).to_have_count(3)
        expect(page.locator("#learner")).to_contain_text(name)
        assert page.locator("main img, main b").count() == 0
    expect(page.locator("#notice")).to_contain_text("has closed")
    expect(page.locator("circle")).to_have_count(3)


def test_the_performance_report_draws_without_a_network(page, tmp_path):
    path = tmp_path / "report.html"
    with daskrec.cluster(dashboard_port=None), performance_report(report_place(path)):
        daskrec.ImplicitALS(factors=4, iterations=2).fit(log_of(shop()))
    page.context.set_offline(True)
    page.goto(path.as_uri())
    page.get_by_text("Task Stream", exact=True).click()
    expect(page.locator("canvas:visible").first).to_be_visible()
    assert "solve-users" in path.read_text("utf-8")
