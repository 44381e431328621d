"""The dashboard page and the performance report, in a browser."""

import re

import numba
import pytest

import daskrec
from daskrec import engine
from daskrec.engine.progress import listening
from daskrec.reporting.figures import figure
from daskrec.reporting.performance import performance_report, report_place
from tests.reporting.helpers import stage_rows, until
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
    expect(page.locator("#state")).to_have_text("Waiting for a job")

    def look(stage):
        """Holds the fit after each iteration, until the page shows it."""
        if stage.metrics and not stage.finished:
            for curve in "loss", "train RMSE", "validation RMSE":
                expect(page.locator(f'[data-curve="{curve}"] circle')).to_have_count(stage.done)
            expect(page.locator("#stage")).to_have_text("train explicit-als")
            expect(page.locator("#steps")).to_have_text(f"{stage.done}/4")
            expect(page.locator("#rate")).to_have_text(re.compile(r"^[\d.]+[kMG]?$"))
            expect(page.locator("#left")).to_have_text(re.compile(r"^about [\d.]+ (s|min)"))
            heights.append([float(dot.get_attribute("cy")) for dot in page.locator('[data-curve="loss"] circle').all()])

    with listening(look):
        model = daskrec.ExplicitALS(factors=4, iterations=4).fit(train, validation)

    assert [len(dots) for dots in heights] == [1, 2, 3, 4]
    assert heights[-1] == sorted(set(heights[-1]))  # the loss falls, and y runs down the page
    expect(page.locator("#state")).to_have_text("Idle")
    expect(page.locator("#charts")).to_contain_text(f"validation RMSE {figure(model.history.validation_rmse.iloc[-1])}")
    expect(page.locator("#task-names")).to_contain_text("solve-items")
    assert page.locator("#stream").evaluate(
        "c => c.getContext('2d').getImageData(0, 0, c.width, 100).data.some(Boolean)"
    )
    assert all(url.startswith(("http://127.0.0.1:", "data:", "blob:")) for url in requested)

    page.get_by_role("link", name="Status").click()
    page.get_by_role("link", name="daskrec").click()
    expect(page.locator("#stage")).to_have_text("train explicit-als")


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
        expect(page.locator("#state")).to_have_text("Failed")
        assert stage_rows(page)["doomed"] == "failed"
        expect(page.locator("circle")).to_have_count(1)
        page.get_by_role("button", name=name).click()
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


def test_the_stages_to_come_and_compiling_are_shown_and_inner_fits_are_told_apart(page):
    with daskrec.cluster(dashboard_port=0) as client:
        page.goto(client.dashboard_link)
        with engine.stage("validate", plan={"fold 1": 1, "fold 2": 1, "final fit": 1000}):
            for fold in "fold 1", "fold 2":
                with engine.stage(fold), engine.stage("train implicit-als", 1) as stage:
                    stage.advance(loss=1.0)
                    expect(page.locator("#stage")).to_have_text(f"validate › {fold} › train implicit-als")
                    expect(page.locator("#learner")).to_contain_text(fold)
            expect(page.locator("tr.running, tr.upcoming")).to_have_count(2)
            assert stage_rows(page) == {
                "validate": "running",
                "fold 1": "done",
                "fold 2": "done",
                "final fit": "upcoming",
            }
            expect(page.locator("#scope")).to_have_text("Time left in “validate”")
            expect(page.locator("#left")).to_have_text(re.compile(r"about .* (min|\d\d s)"))

            def kernel():
                return 1

            kernel.__module__ = "daskrec.kernels.example"
            with numba.core.event.trigger_event("numba:compile", {"dispatcher": numba.njit(kernel)}):
                expect(page.locator("#compiling")).to_be_visible()
            expect(page.locator("#compiling")).to_be_hidden()


def test_the_running_stage_stays_in_view_among_many_and_is_named_if_the_job_stops(page):
    plan = {f"model {number}": 1 for number in range(40)}
    with pytest.raises(KeyboardInterrupt), daskrec.cluster(dashboard_port=0) as client:
        page.goto(client.dashboard_link)
        with engine.stage("compare", plan=plan):
            for number, name in enumerate(plan):
                with engine.stage(name):
                    if number in (0, 20):
                        expect(page.locator("tr.running", has_text=name)).to_be_in_viewport()
                    if number == 20:
                        raise KeyboardInterrupt
    expect(page.locator("#state")).to_have_text("Stopped")
    expect(page.locator("#stage")).to_have_text("compare › model 20")


def test_a_job_on_a_shared_scheduler_has_its_own_task_stream_and_earlier_ones_stay(scheduler, page):
    with daskrec.cluster(scheduler) as client:
        page.goto(client.dashboard_link)
        daskrec.ImplicitALS(factors=4, iterations=2).fit(log_of(shop()))
    expect(page.locator("#task-names")).to_contain_text("solve-users")
    with pytest.raises(KeyError), daskrec.cluster(scheduler):
        daskrec.pivot(log_of(shop()))
        raise KeyError("<b>x</b>")
    expect(page.locator("#message")).to_have_text("KeyError: '<b>x</b>'")
    expect(page.locator("#task-names")).to_contain_text("pivot-users")
    expect(page.locator("#task-names")).not_to_contain_text("solve-users")
    page.get_by_label("Job", exact=True).select_option(index=page.locator("option").count() - 2)
    expect(page.locator("#state")).to_have_text("Finished")
    expect(page.locator("#task-names")).to_contain_text("solve-users")


def test_the_groups_page_draws_during_a_fit(page):
    def look(stage):
        if stage.metrics and stage.done == 2:
            with page.expect_navigation() as navigation:
                page.get_by_role("link", name="Groups").click()
            statuses.append(navigation.value.status)
            expect(page.locator("canvas").first).to_be_visible()

    statuses = []
    with daskrec.cluster(dashboard_port=0) as client, listening(look):
        page.goto(client.dashboard_link)
        daskrec.ImplicitALS(factors=4, iterations=4).fit(log_of(shop()))
        page.goto("about:blank")
    assert statuses == [200]


LONG_NAME = "train a-model-of-your-own-with-a-very-long-name-indeed"
# The elements whose text is cut, or that reach beyond the window.
CUT = """[...document.querySelectorAll("body *:not(svg *)")].filter(node =>
    node.getBoundingClientRect().right > innerWidth || (node.clientWidth && node.scrollWidth > node.clientWidth + 1)
).map(node => node.outerHTML.slice(0, 80))"""


@pytest.fixture
def busy(page):
    """A page whose job is in its second fold, and whose running times change several times a second."""
    with daskrec.cluster(dashboard_port=0) as client, engine.stage("validate"):
        with engine.stage("fold 1"), engine.stage("first fit", 3) as stage:
            for loss in 3, 2, 1:
                stage.advance(loss=loss)
        with engine.stage("fold 2"), engine.stage(LONG_NAME, 10_000) as stage:
            stage.advance(loss=1.0, train_rmse=0.91234, validation_rmse=0.98765)
            page.goto(client.dashboard_link)
            expect(page.locator("#stage")).to_contain_text(LONG_NAME)
            yield page


def test_nothing_is_cut_on_a_phone(busy):
    busy.set_viewport_size({"width": 390, "height": 800})
    until(lambda: not busy.evaluate(CUT), seconds=10)
    expect(busy.locator("#state")).to_be_in_viewport()
    expect(busy.locator("#left")).to_be_in_viewport()


def test_the_keyboard_reaches_an_earlier_fit_and_keeps_its_place(busy):
    fold = busy.get_by_role("button", name="Stages of fold 1")
    for _ in range(9):  # five links, the theme, the list itself and "validate" come first
        busy.keyboard.press("Tab")
    expect(fold).to_be_focused()
    busy.keyboard.press("Enter")
    expect(fold).to_have_attribute("aria-expanded", "true")
    busy.keyboard.press("Tab")
    busy.keyboard.press("Space")
    expect(busy.locator("#learner")).to_contain_text("fold 1 › first fit")
    expect(busy.locator("#took")).not_to_have_text(busy.locator("#took").inner_text())
    expect(busy.get_by_role("button", name="first fit")).to_be_focused()


def test_the_theme_follows_the_system_until_it_is_chosen(busy):
    light, dark = "rgb(250, 250, 250)", "rgb(18, 22, 27)"
    body = busy.locator("body")
    expect(body).to_have_css("background-color", light)
    busy.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    busy.get_by_role("button", name="Dark theme").click()
    busy.reload()
    expect(busy.locator("#state")).to_have_text("Running")
    expect(body).to_have_css("background-color", light)
