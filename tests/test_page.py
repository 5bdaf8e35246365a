"""The what-if page in real headless Chromium."""

import os
import shlex
import shutil

import pytest
from helpers import ROOT, nexplain
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait
from serving import CREDIT, serving


@pytest.fixture(scope="module")
def browser():
    if not (driver := shutil.which("chromedriver")):
        assert not os.environ.get("NEXPLAIN_REQUIRE_BROWSER"), "chromedriver is missing"
        pytest.skip("The page is not tested without a browser. Install Debian's chromium and chromium-driver.")
    options = webdriver.ChromeOptions()
    for flag in (
        "--headless=new",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--no-proxy-server",
        "--window-size=1280,900",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


class Page:
    def __init__(self, browser, url):
        self.browser = browser
        browser.get(url)
        self.settle()

    def __getitem__(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def settle(self):
        WebDriverWait(self.browser, 30, 0.02).until(lambda _: self["main"].get_attribute("aria-busy") == "false")

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()
        self.settle()

    def cells(self, rows):
        """Each cell's title holds its text or number in full."""
        script = (
            "return [...document.querySelectorAll(arguments[0])].map(row => [...row.cells].map(cell => cell.title))"
        )
        return self.browser.execute_script(script, rows)

    def scores(self):
        return {name: float(score) for name, _, score, _ in self.cells("#waterfall .step")}


@pytest.fixture(scope="module")
def url():
    with serving(*CREDIT, "--train", CREDIT[3]) as url:
        yield url


@pytest.fixture
def page(browser, url, monkeypatch):
    monkeypatch.chdir(ROOT)
    yield Page(browser, url)
    assert [entry for entry in browser.get_log("browser") if "400" not in entry["message"]] == []


def explanation(*arguments):
    return nexplain(*arguments, "--format", "json").json["explanations"][0]


def test_moving_a_slider_gives_the_numbers_of_set(page):
    before = page.scores()
    ActionChains(page.browser).drag_and_drop_by_offset(page["#feature-2"], 60, 0).perform()
    page.settle()
    view = [*CREDIT, "--rows", "0", "--set", f"debt={page['#feature-2'].get_property('value')}"]
    expected = explanation("contrib", *view)
    assert page.scores() == expected["scores"] != before
    assert page["#prediction"].text == f"Predicted {expected['prediction']}"
    assert float(dict(row[:2] for row in page.cells("#outputs tr"))[expected["prediction"]]) == pytest.approx(
        expected["probability"]
    )
    assert page["#completeness"].text.startswith("Completeness passed")
    nearest = explanation("example-importance", *view, "--train", CREDIT[3])["examples"]
    assert [int(row[0]) for row in page.cells("#examples tbody tr")] == [example["row"] for example in nearest]
    page["#reset"].click()
    page.settle()
    assert page.scores() == before


def test_it_works_by_keyboard_and_its_command_line_reproduces_it(page):
    page.press(Keys.TAB, Keys.UP, Keys.UP)  # row 2
    page.press(Keys.TAB, Keys.DOWN)  # integrated gradients
    page.press(Keys.TAB, Keys.DOWN, Keys.DOWN)  # accept
    page.press(Keys.TAB, Keys.TAB, Keys.HOME, Keys.RIGHT)  # past Reset, to the slider of age
    page.press(Keys.TAB * 3, "12345.5")  # the exact income
    page.press(Keys.TAB * 8, Keys.END)  # the menu of region
    line = shlex.split(page["#commands"].text.splitlines()[0])
    assert " ".join(line).endswith("--target accept --rows 2 --set age=22 --set income=12345.5 --set region=west")
    assert page.scores() == explanation(*line[1:])["scores"]
    assert line[1:4] == ["feature-importance", "--method", "integrated-gradients"]


def test_an_error_is_shown_and_stale_numbers_are_marked(page):
    page["#row"].send_keys(Keys.END, "5000")
    page.settle()
    assert "no row 5000" in page["#error"].text and page["#results"].get_attribute("class") == "stale"
    page.press(Keys.BACKSPACE)
    assert not page["#error"].is_displayed()


def test_names_and_ids_stay_text(browser, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    (tmp_path / "m.yaml").write_text(
        f"features: ['{name}', __proto__]\noutputs: ['{name}!']\ncategories: {{__proto__: ['<b>', '</select>']}}\n"
        "layers: [{weights: [1, 2, 3]}]"
    )
    (tmp_path / "x.csv").write_text(f"key,{name},__proto__\n<i>me</i>,1,<b>\n<script>,2,</select>\n")
    table = tmp_path / "x.csv"
    with serving("--weights", tmp_path / "m.yaml", "--input", table, "--train", table, "--id", "key") as url:
        page = Page(browser, url)
        Select(page["#feature-1"]).select_by_visible_text("</select>")
        page.settle()
        assert page.scores() == {name: 1, "__proto__": 3}
        assert "<i>me</i>" in page["#about-row"].text and "<script>" in page["#examples"].text
        assert browser.find_elements(By.CSS_SELECTOR, "body img, body b, body i, body script") == []
