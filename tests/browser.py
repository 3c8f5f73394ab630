"""Reading the pages in a real browser, which is the `browser` fixture."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from benchmarks.chromium import chromium
from verl_arena.tools.main import main

HOSTILE = "</script><img src=x onerror=\"document.title='owned'\"><!-- @SCRIPT@ &amp; \u2028"


class Browser(webdriver.Chrome):
    def visit(self, address):
        self.get("about:blank")
        self.get_log("browser")
        self.get(str(address))
        self.settle()

    def report(self, run, place=""):
        """Write a run's report, and open it."""
        main(["report", str(run)])
        self.visit((Path(run) / "report.html").as_uri() + place)

    def settle(self):
        """Wait until a run's page has its summary and its episodes."""
        self.until("!document.getElementById('browser') || document.querySelector('[data-ready] [aria-busy=false]')")

    def until(self, condition):
        WebDriverWait(self, 120, 0.02).until(lambda _: self.execute_script(f"return Boolean({condition})"))

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((found) => found.textContent)"
        return self.execute_script(script, selector)

    def rows(self, title):
        """The cells of the table under a heading, by the text of each row's first."""
        rows = self.find_elements("xpath", f'//section[h2="{title}"]//tbody/tr')
        cells = ([cell.get_attribute("textContent") for cell in row.find_elements("xpath", "*")] for row in rows)
        return {name: others for name, *others in cells}

    def choose(self, **options):
        for name, option in options.items():
            Select(self.find_element("id", name)).select_by_visible_text(option)
            self.settle()

    def search(self, text):
        self.find_element("id", "text").send_keys(text)
        self.settle()

    def press(self, selector):
        self.find_element("css selector", selector).click()
        self.settle()

    def figure(self, title):
        return self.find_element("xpath", f"//figure[div/h3='{title}']")

    def drawn(self, title, expression):
        """Evaluate an expression on the chart library's own object, which it knows as `chart`."""
        canvas = self.figure(title).find_element("tag name", "canvas")
        return self.execute_script(f"const chart = Chart.getChart(arguments[0]); return {expression}", canvas)

    @contextlib.contextmanager
    def screen(self, width, scheme="light"):
        size = {"width": width, "height": 850, "deviceScaleFactor": 1, "mobile": width < 600}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        try:
            yield
        finally:
            self.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
            self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})

    def check_fits(self, width):
        """The page does not scroll sideways, and its verdict is at the top, whole and in large type."""
        assert self.execute_script("return document.documentElement.scrollWidth") <= width
        verdict = self.find_element("id", "verdict")
        assert verdict.rect["y"] < 150
        assert verdict.rect["x"] + verdict.rect["width"] <= width
        assert float(verdict.value_of_css_property("font-size").removesuffix("px")) >= 18

    def check_clean(self):
        """No text became markup, and no script failed."""
        assert self.texts("img") == []
        assert self.title != "owned"
        assert [entry for entry in self.get_log("browser") if "favicon" not in entry["message"]] == []

    def check_values_lie_in_their_intervals(self):
        numbers = r"([-+]?[\d.]+)%? \[([-+]?[\d.]+)%?, ([-+]?[\d.]+)%?]"
        found = [triple for text in self.texts("td, figcaption .line") for triple in re.findall(numbers, text)]
        assert found
        assert [triple for triple in found if not float(triple[1]) <= float(triple[0]) <= float(triple[2])] == []


def start_browser():
    try:
        return Browser(*chromium())
    except FileNotFoundError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@contextlib.contextmanager
def viewing(run):
    """Run `verl-arena view` on a free port, and yield its address."""
    command = [Path(sys.executable).with_name("verl-arena"), "view", run, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
        finally:
            server.kill()
