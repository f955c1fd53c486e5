"""Drives the web page in Chromium. Names, data and errors hold markup, which must stay text."""

import re
from pathlib import Path

from playwright.sync_api import Locator, Page, expect
from served import Served, addresses_in
from tools import browser_page

# isort: split
from harness import PATIENCE, Job, main

expect.set_options(timeout=PATIENCE * 1000)

MARKUP = '<img class="injected" src=x onerror="document.title=1">'
# Names are not case-sensitive, and that of a query must fit a file's.
NAME = "<i class=injected>&amp;"
WINDOWS = f"""
CREATE SOURCE `{NAME} in` (`{NAME}` STRING, n BIGINT, ts TIMESTAMP, WATERMARK FOR ts DELAY '0 seconds')
  WITH (connector = 'file', path = 'in', format = 'json');
CREATE SOURCE `{NAME} quiet` (`{NAME}` STRING, n BIGINT, ts TIMESTAMP, WATERMARK FOR ts DELAY '0 seconds')
  WITH (connector = 'file', path = 'quiet', format = 'json');
CREATE SINK `{NAME}` WITH (connector = 'memory');
INSERT INTO `{NAME}` SELECT `{NAME}`, max(n) AS most
FROM (SELECT * FROM `{NAME} in` UNION ALL SELECT * FROM `{NAME} quiet`)
WHERE `{NAME}` <> '<b class=injected>' GROUP BY `{NAME}`, window(ts, '1 minute')"""
TICKS = """
CREATE SOURCE ticks WITH (connector = 'rate', rows_per_second = 200);
CREATE SINK digits WITH (connector = 'memory', output_mode = 'complete');
INSERT INTO digits SELECT value % 10 AS digit, count(*) AS n FROM ticks GROUP BY value % 10"""
BEYOND_DOUBLE = 2**53 + 1


def row(key: str, minute: int, n: object = BEYOND_DOUBLE) -> dict[str, object]:
    return {NAME: key, "n": n, "ts": f"2020-01-01T00:{minute:02}:00Z"}


def shows(place: Locator, text: str | re.Pattern[str]) -> None:
    """Waits for `text`, and checks that nothing on the page was taken for markup."""
    expect(place).to_contain_text(text)
    assert place.page.locator(".injected").count() == 0


def open_tab(page: Page, name: str) -> None:
    page.locator(".tabs").get_by_role("link", name=name).click()


def a_silent_query_is_explained_and_markup_stays_text(binary: Path) -> None:
    with Served(binary) as served, browser_page(served.url) as page:
        body, verdict = page.locator("main"), page.locator(".verdict")
        shows(body, "No query is running")
        for folder in ("in", "quiet"):
            (served.folder / folder).mkdir()
        served.post("/api/queries", {"sql": WINDOWS, "partitions": 2})
        shows(page.locator(".queries"), f"the source {NAME} in, which has never had a row")
        page.locator(".queries").get_by_role("link", name=NAME).click()
        expect(page).to_have_title(f"{NAME} · rillway")

        keys = [MARKUP, *(f"key {number:03}" for number in range(150))]
        served.put(f"in/{NAME}/1.json", [row(key, 1) for key in keys] + [row("last", 30) | {MARKUP: 1}])
        shows(verdict, f"held back by the source {NAME} quiet, which has never had a row")
        shows(verdict, "idle_timeout")
        shows(page.locator(".node.blamed"), f"{NAME} quiet")
        shows(page.locator(".node.step", has_text="filter").first, "<b class=injected>")

        page.locator(".node.operator").click()
        shows(page.locator(".drill"), "152 in · 0 out")
        page.locator(".drill").get_by_role("link", name="task 1", exact=True).click()
        shows(page.locator(".drill"), "Log of task 1")
        expect(page.locator(".drill .log tbody tr")).to_have_text([re.compile("1 of aggregate.*starts with 0 rows")])
        page.locator(".drill").get_by_role("link", name="local").first.click()
        # The page that is left has two tables.
        expect(page.locator(".drill")).to_have_count(0)
        shows(page.locator("main table"), NAME)
        page.get_by_role("link", name="Log", exact=True).click()
        shows(page.locator(".log"), "<img class=")

        open_tab(page, "state")
        rows = page.locator(".data tbody tr")
        expect(rows).to_have_count(100)
        page.get_by_role("button", name="Next").click()
        expect(rows).to_have_count(52)
        page.locator(".data th button").first.click()
        shows(rows.first, MARKUP)
        shows(rows.first, str(BEYOND_DOUBLE))
        page.get_by_label("WHERE").fill("window_end > '2020-01-01 00:30:00'")
        page.keyboard.press("Enter")
        expect(rows).to_have_count(1)
        open_tab(page, "definition")
        shows(page.locator("pre").first, WINDOWS.strip())

        served.put("quiet/1.json", [row("last", 30)])
        served.wait_until(lambda: served.sql(f"SELECT * FROM `{NAME}`"), "output")
        page.keyboard.press("s")
        page.get_by_role("textbox", name="SQL").fill(f"SELECT * FROM `{NAME}` WHERE `{NAME}` LIKE '<%'")
        page.keyboard.press("Control+Enter")
        expect(page.locator(".data td")).to_have_text([MARKUP, str(BEYOND_DOUBLE)])
        shows(page.locator(".data th").first, NAME)
        page.get_by_role("textbox", name="SQL").fill(f"SELECT * FROM `no {NAME}`")
        page.get_by_role("button", name="Run", exact=True).click()
        shows(page.get_by_role("alert"), f"no {NAME}")

        served.put("in/2.json", [row("bad", 31, "<b class=injected>")])
        page.locator(".names").get_by_role("link").click()
        shows(verdict, re.compile("The query failed: .*2.json line 1.*<b class=injected>"))
        served.request("DELETE", "/api/queries/" + page.evaluate("encodeURIComponent", NAME))
        shows(body, "There is no query of this name")


def a_lively_query_is_watched_and_steered_by_keyboard(binary: Path) -> None:
    token = "a-token-of-enough-length"
    login = {"username": "anyone", "password": token}
    with (
        Served(binary, env={"RILLWAY_TOKEN": token}) as served,
        browser_page(served.url, http_credentials=login) as page,
    ):
        served.post("/api/queries", {"sql": TICKS, "trigger": "200 milliseconds"})
        shows(page.locator(".names"), "digits")
        page.keyboard.press("j")
        shows(page.locator(".verdict"), "Rows are reaching the sink")
        expect(page.locator(".edge-rate")).to_have_text([re.compile(r"^(?!0/)[\d.]+K?/s$")] * 3)

        node = page.locator(".node.source")
        node.focus()
        figure = node.locator(".figure").inner_text()
        expect(node.locator(".figure")).not_to_have_text(figure)
        page.keyboard.press("Enter")
        shows(page.locator(".drill"), "Backlog, records")
        page.keyboard.press("Escape")
        expect(page.locator(".drill")).to_have_count(0)
        page.get_by_role("img", name="Input").press("ArrowLeft")
        expect(page.locator(".chart .cursor")).to_have_count(7)

        background = "getComputedStyle(document.body).backgroundColor"
        light = page.evaluate(background)
        page.keyboard.press("t")
        page.reload()
        shows(page.locator("h1"), "digits")
        assert page.evaluate(background) != light

        started = served.query("digits")["startedAt"]
        page.get_by_role("button", name="Restart").click()
        shows(page.locator(".facts"), "1 restart")
        served.wait_until(lambda: served.query("digits")["startedAt"] != started, "a new run")
        page.once("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Stop").click()
        shows(page.locator(".verdict"), "not running")
        assert served.query("digits")["status"] == "stopped"
        page.get_by_role("button", name="Start", exact=True).click()
        shows(page.locator(".verdict"), "Rows are reaching the sink")

        served.kill()
        shows(page.get_by_role("alert"), "The server does not answer")


def the_page_of_a_run_only_looks(binary: Path) -> None:
    with Job(binary, TICKS, ["--listen", "127.0.0.1:0", "--trigger", "200 milliseconds"]) as job:
        job.start()
        url = job.wait_until(lambda: addresses_in(job.stderr()).get("http"), "its port")
        with browser_page(url) as page:
            page.locator(".queries").get_by_role("link", name="digits").click()
            shows(page.locator(".verdict"), "Rows are reaching the sink")
            assert page.locator(".title button").count() == 0
            job.wait_until(lambda: job.input_rows() >= 10, "every digit")
            open_tab(page, "state")
            expect(page.locator(".data tbody tr")).to_have_count(10)
        job.stop()


if __name__ == "__main__":
    checks = [
        a_silent_query_is_explained_and_markup_stays_text,
        a_lively_query_is_watched_and_steered_by_keyboard,
        the_page_of_a_run_only_looks,
    ]
    main(None, checks)
