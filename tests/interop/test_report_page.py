"""The report in Chromium."""

import pytest
from harness import DEMO, profiler
from health_suite import report_on


@pytest.fixture
def open_page(browser):
    """Fails the test if the page logs an error, opens a dialog or makes a request."""
    trouble = []

    def load(path, **options):
        page = browser.new_page(**options)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("dialog", trouble.append)
        page.on(
            "request", lambda request: request.url == path.as_uri() or trouble.append(request.url)
        )
        page.goto(path.as_uri())
        return page

    yield load
    assert trouble == []


def test_the_demos_report_has_every_part_and_sorts_and_zooms(box, open_page):
    box.run("fashion_mnist", DEMO, "run_name=r", "variables.epochs=1", LOOPTAP_EXPERIMENT="deep")
    page = open_page(box / "runs/r/report.html")
    parts = "findings shares tree losses steps memory timeline modules operators spans metrics"
    parts += " counters rules cost config"
    assert [part.get_attribute("id") for part in page.locator("section").all()] == parts.split()

    assert "backward" in page.locator("#shares").inner_text()
    assert "[object" not in page.locator("body").inner_text()
    pooling = page.locator("#tree .module", has_text="MaxPool2d").first
    assert "64\u00d716\u00d728\u00d728 \u2192 64\u00d716\u00d714\u00d714" in pooling.inner_text()
    page.locator("#tree summary").click()
    assert not pooling.is_visible()

    def calls():
        return [
            int(text.replace(",", ""))
            for text in page.locator("#operators td:nth-child(2)").all_inner_texts()
        ]

    unsorted = calls()
    page.locator("#operators").get_by_role("button", name="Calls").click()
    assert calls() == sorted(unsorted, reverse=True) != unsorted
    page.locator("#operators").get_by_role("button", name="Calls").click()
    assert calls() == sorted(unsorted)

    def view():
        return page.inner_text("#range"), page.evaluate(
            "document.querySelector('canvas').toDataURL()"
        )

    whole = view()
    page.get_by_role("button", name="Zoom in").click()
    assert all(now != before for now, before in zip(view(), whole, strict=True))
    page.get_by_role("button", name="Zoom out").click()
    assert view()[0] == whole[0]
    page.hover("canvas")
    page.mouse.wheel(0, -100)
    page.locator("#range").filter(has_not_text=whole[0]).wait_for()


def test_each_model_has_a_tree_of_its_own(box, open_page):
    report_on(box, "wgan", 1)
    page = open_page(box / "r/report.html")
    roots = page.locator("#tree .tree > details > summary code").all_inner_texts()
    assert roots == ["", "model1"]


def test_users_text_stays_text(box, open_page):
    name = "</script><script>alert(1)</script><!--<img src=x>"
    box.train(profiler("always", name=name, sleep_ms=1), "run_name=<b>r")
    box.run("looptap", "report", "<b>r", "-o", "page.html")
    page = open_page(box / "page.html")
    assert name in page.locator("#spans td").all_inner_texts()
    assert name in page.inner_text("#config")
    assert (page.inner_text("h1"), page.locator("script").count()) == ("<b>r", 2)


def test_a_comparison_and_a_run_without_steps_in_light_and_dark(box, open_page):
    for name, batches, sleep_ms in (("a", 5, 1), ("b", 5, 30), ("empty", 0, 0)):
        box.train(profiler("always", batches=batches, sleep_ms=sleep_ms), f"run_name={name}")
    box.run("looptap", "report", "a", "b")
    box.run("looptap", "report", "empty")
    light = open_page(box / "b/comparison.html", color_scheme="light")
    dark = open_page(box / "empty/report.html", color_scheme="dark")
    assert light.locator("#changes td").first.inner_text() == "inner"
    red = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]"
    assert int(dark.evaluate(red)) < 50 < 200 < int(light.evaluate(red))


def test_a_loss_has_a_log_scale_and_a_mark_at_its_finding(box, open_page):
    report_on(box, "faulty_unscaled_batch", 1)
    page = open_page(box / "r/report.html")
    assert "The loss jumped" in page.inner_text("#findings .is-warning")
    assert page.locator("#losses .label").all_text_contents() == ["loss spike"]

    def ticks():
        texts = page.locator("#losses text[dy]").all_text_contents()
        return [float(text.replace(",", "")) for text in texts[:3]]

    low, middle, high = ticks()
    assert high / middle == pytest.approx(middle / low)
    page.get_by_label("Log scale").uncheck()
    low, middle, high = ticks()
    assert high - middle == pytest.approx(middle - low)


def test_runs_side_by_side_have_their_curves_overlaid(box, open_page):
    names = ["a", "<i>b", "empty"]
    for name, batches, sleep_ms in zip(names, (40, 60, 0), (1, 9, 0), strict=True):
        box.train(profiler(batches=batches, sleep_ms=sleep_ms), f"run_name={name}")
    box.run("looptap", "compare", *names, "-o", "page.html")
    page = open_page(box / "page.html")
    assert page.locator("#results th").all_inner_texts() == ["", *names]
    lines = page.locator("#losses polyline").all()
    assert [len(line.get_attribute("points").split()) for line in lines] == [40, 60]
    assert page.locator("#config tr", has_text="sleep_ms").inner_text().split()[1:] == [
        "1",
        "9",
        "0",
    ]
