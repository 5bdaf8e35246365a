"""The what-if page in real headless Chromium."""

import shlex
from urllib.parse import urlsplit

import numpy as np
import pytest
from helpers import ROOT, SAMPLES, nexplain, sample
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait
from serving import CREDIT, serving

pytestmark = pytest.mark.slow
INCOME, DEBT = "#feature-1 + input", "#feature-2 + input"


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

    def type(self, selector, *keys):
        """In place of what the field holds."""
        self.browser.execute_script("arguments[0].focus(); arguments[0].select()", self[selector])
        self.press(Keys.BACKSPACE, *keys)

    def value(self, selector):
        return self[selector].get_property("value")

    def choose(self, selector, text):
        Select(self[selector]).select_by_visible_text(text)
        self.settle()

    def reload(self):
        self.browser.refresh()
        self.settle()

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(element => element.textContent)"
        return self.browser.execute_script(script, selector)

    def pixels(self, selector):
        script = """return [...document.querySelectorAll(arguments[0])].map(
            canvas => [...canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data])"""
        return np.array([np.reshape(each, (-1, 4))[:, :3] for each in self.browser.execute_script(script, selector)])

    def refuses(self, selector, *words):
        """The field is marked, the chart dimmed, Copy disabled, and the message in view."""
        assert self[selector].get_attribute("aria-invalid") == "true"
        assert float(self["#results"].value_of_css_property("opacity")) < 0.5
        assert not self["#copy"].is_enabled() and not self["#commands"].text
        assert all(word in self["#error"].text for word in words), self["#error"].text
        script = "const box = arguments[0].getBoundingClientRect(); return box.top >= 0 && box.bottom <= innerHeight"
        assert self.browser.execute_script(script, self["#error"])

    def is_current(self):
        dimmed = self["#results"].get_attribute("class") == "stale"
        return self["#copy"].is_enabled() and not dimmed and not self["#error"].is_displayed()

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
    yield from opened(browser, url)


@pytest.fixture(scope="module")
def digits_url():
    with serving(*sample("digits"), "--train", SAMPLES / "digits" / "train.csv", "--label", "digit") as url:
        yield url


@pytest.fixture
def digits(browser, digits_url):
    yield from opened(browser, digits_url)


def opened(browser, url):
    browser.get_log("browser")
    yield Page(browser, url)
    browser.execute_script("sessionStorage.clear()")
    assert [entry for entry in browser.get_log("browser") if "400" not in entry["message"]] == []


def explanation(*arguments):
    return nexplain(*arguments, "--format", "json").json["explanations"][0]


def test_moving_a_slider_gives_the_numbers_of_set(page):
    before = page.scores()
    ActionChains(page.browser).drag_and_drop_by_offset(page["#feature-2"], 60, 0).perform()
    page.settle()
    view = [*CREDIT, "--rows", "0", "--set", f"debt={page['#feature-2'].get_property('value')}"]
    expected = explanation("feature-importance", *view)
    assert page.scores() == expected["scores"] != before
    assert page["#prediction"].text == f"Predicted {expected['prediction']}"
    assert float(dict(row[:2] for row in page.cells("#outputs tr"))[expected["target"]]) == pytest.approx(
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
    page.press(Keys.TAB, Keys.DOWN)  # deeplift
    page.press(Keys.TAB)  # accept, as it opens
    page.press(Keys.TAB, Keys.DOWN * 3)  # versus the mean
    page.press(Keys.TAB, Keys.TAB, Keys.HOME, Keys.RIGHT)  # past Reset, to the slider of age
    page.press(Keys.TAB * 4, "12345.5")  # the exact income
    page.press(Keys.TAB * 13, Keys.END)  # the menu of region
    line = shlex.split(page["#commands"].text.splitlines()[0])
    assert "--target accept --versus mean" in " ".join(line)
    assert "--rows 2" in " ".join(line) and "--set age=22 --set income=12345.5 --set region=west" in " ".join(line)
    assert page.scores() == explanation(*line[1:])["scores"]
    assert line[1] == "feature-importance" and "--method deeplift" in " ".join(line)


def test_an_invalid_value_is_never_explained(page):
    before = page.scores()
    page[INCOME].send_keys(Keys.END, Keys.BACKSPACE * 5)
    page.settle()
    page.refuses(INCOME, "income is empty")
    assert page.scores() == before
    for text in ("90k", "12e", "-", "1,5", "0x10", "1e999"):
        page.type(INCOME, text)
        page.refuses(INCOME, "income")
        assert page.value(INCOME) == text and page.scores() == before
    page.type(DEBT, "100")
    page.refuses(INCOME, "income")
    page.type(INCOME, "9e4")
    assert page.is_current() and "--set income=9e4 --set debt=100" in page["#commands"].text


def test_a_value_that_overflows_is_named(browser, tmp_path):
    (tmp_path / "m.yaml").write_text("layers: [{weights: [1, 1000]}]")
    (tmp_path / "x.csv").write_text("small,big\n1,2\n")
    with serving("--weights", tmp_path / "m.yaml", "--input", tmp_path / "x.csv") as url:
        page = Page(browser, url)
        page.type("#feature-1 + input", "1e308")
        page.type("#feature-0 + input", "5")
        page.refuses("#feature-1 + input", "not a finite number when big is 1e+308")
        assert page["#feature-0 + input"].get_attribute("aria-invalid") == "false"


def test_an_invalid_row_is_refused_and_edits_stay_with_their_row(page):
    page.type("#row", "12")
    page.type(DEBT, "77")
    edited = page.scores()
    for text in ("", "5000", "1.5", "-1", "2k"):
        page.type("#row", text)
        page.refuses("#row", "Row", "0 to 999")
        assert not page[DEBT].is_enabled()
    page.type("#row", "0")
    assert page.is_current() and "--set" not in page["#commands"].text
    page.type("#row", "12")
    assert page.scores() == edited


def test_two_classes_open_on_the_log_odds_and_keep_their_colours(page):
    expected = explanation("feature-importance", *CREDIT, "--rows", 3)
    against = {name for name, score in expected["scores"].items() if score < 0}
    page.type("#row", "3")
    assert expected["prediction"] == "reject" and page.scores() == pytest.approx(expected["scores"], abs=1e-12)
    assert page["#explained"].text == "Log-odds of accept, compared with the mean of 1,000 training rows"
    assert page.texts("#key > span") == ["← towards reject", "towards accept →"]
    assert set(page.texts("#waterfall .step:has(.negative) td:first-child")) == against
    page.choose("#target", "predicted")
    assert page.texts("#key > span:has(.negative)") == ["towards reject →"]
    assert set(page.texts("#waterfall .step:has(.negative) td:first-child")) == against
    assert "relative tolerance of 1e-6" in page["#completeness"].text
    page.choose("#versus", "nothing")
    assert page.scores() == explanation("feature-importance", *CREDIT, "--rows", 3, "--target", "predicted")["scores"]
    page.choose("#versus", "accept")
    page.choose("#method", "deeplift")
    assert page["#explained"].text.startswith("Log-odds of reject, compared with ")
    for target in ("accept", "label-free"):  # neither can be set against accept
        page.choose("#target", target)
        assert page.is_current()


def test_saliency_has_no_signs(page):
    page.choose("#method", "saliency")
    assert page.texts(".positive, .negative") == [] and len(page.texts(".bar.size")) == 7
    assert "+" not in page["#waterfall"].text and "base" not in page["#waterfall"].text
    assert "no direction" in page["#key"].text


def test_a_slider_returns_to_a_value_between_its_steps(page):
    before = page.scores()
    page["#feature-1"].send_keys(Keys.RIGHT)
    page.settle()
    assert page.value(INCOME) == "53000"
    page.press(Keys.LEFT)
    assert page.value(INCOME) == "52100" and page.scores() == before and "--set" not in page["#commands"].text


def test_a_reload_keeps_the_view(page):
    page.type("#row", "3")
    page.choose("#method", "occlusion")
    page.choose("#versus", "mean")
    page.choose("#feature-6", "south")
    page.type(DEBT, "77")
    before = page.scores(), page["#commands"].text, page.value(INCOME)
    page.reload()
    assert (page.scores(), page["#commands"].text, page.value(INCOME)) == before
    page.type(DEBT, "7x")
    page.reload()
    page.refuses(DEBT, "debt", "7x")
    assert page.value(INCOME) == before[2]


def test_a_tab_left_open_for_another_model_and_a_group_of_fields(browser):
    with serving(*CREDIT) as url:
        page = Page(browser, url)
        page.type("#feature-0 + input", "30")
        before = page.scores()
    with serving(*sample("diabetes"), "--port", urlsplit(url).port) as url:
        page.type("#feature-0 + input", "31")  # both models have an age
        assert "token is new" in page["#error"].text and not page.is_current() and page.scores() == before
        page = Page(browser, url)
        assert page.texts("legend") == ["serum"]
        assert page.is_current() and "--set" not in page["#commands"].text
        page["#waterfall [title=serum] button"].click()
        assert browser.switch_to.active_element == page["#feature-4"]
        ActionChains(browser).move_to_element(page["h1"]).perform()
        assert page.texts(".linked label") == page.texts("legend ~ * label") == [f"s{n}" for n in range(1, 7)]


def test_images_are_drawn_with_their_heat_map_and_neighbours(digits):
    def grey(table, rows):
        values = np.loadtxt(SAMPLES / "digits" / table, delimiter=",", skiprows=1)[rows, :64]
        return 255 * (1 - values / values.max(axis=-1, keepdims=True))

    image, heat = digits.pixels("#pictures canvas")
    assert image[:, 0] == pytest.approx(grey("test.csv", 0), abs=0.51)
    scores = np.array(list(explanation(*shlex.split(digits["#commands"].text.splitlines()[0])[1:])["scores"].values()))
    clear = abs(scores) > 0.02 * abs(scores).max()
    assert (np.sign(heat[:, 0] - heat[:, 2]) == np.sign(scores))[clear].all()  # orange is redder than blue
    nearest = [int(row[0]) for row in digits.cells("#examples tbody tr")]
    assert digits.pixels("#examples canvas")[:, :, 0] == pytest.approx(grey("train.csv", nearest), abs=0.51)
    digits["#filter"].send_keys("pixel_7")
    canvas = digits["#pictures canvas"]
    cell = canvas.size["width"] // 8
    ActionChains(digits.browser).move_to_element_with_offset(canvas, 1.5 * cell, -2.5 * cell).click().perform()
    assert digits.browser.switch_to.active_element == digits["#feature-13"]


# Text that leaves its box or the window, a field that hides part of its value, and a number broken over two lines.
CLIPPED = """
const right = document.documentElement.clientWidth;
const pen = document.createElement("canvas").getContext("2d");
// A menu does not report its overflow, so its text is measured against the lines that it has.
const hidesChoice = (menu, box) => {
  pen.font = getComputedStyle(menu).font;
  return pen.measureText(menu.selectedOptions[0].text).width > (box.width - 30) * Math.floor(box.height / 17);
};
const texts = "h1, h2, p, pre, label, legend, th, td, select, button, [type=text], figcaption, section";
return [...document.querySelectorAll(texts)]
  .filter((element) => {
    const box = element.getBoundingClientRect();
    const broken = element.matches("td") && /^[-+]?[0-9][-+.e0-9]*$/.test(element.textContent)
      && !element.children.length && box.height > 30;
    const spills = element.scrollWidth > element.clientWidth + 1 || box.left < 0 || box.right > right + 1;
    return box.height && (spills || broken || (element.matches("select") && hidesChoice(element, box)));
  }).map((element) => element.outerHTML.slice(0, 120));
"""


def assert_nothing_is_clipped(page):
    try:
        for width in (320, 360, 414, 500, 600, 700, 820, 830, 900, 1000, 1100, 1200, 1280):
            size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
            page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
            assert page.browser.execute_script("return innerWidth") == width
            assert page.browser.execute_script(CLIPPED) == [], width
    finally:
        page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_nothing_is_clipped_on_the_credit_page(page):
    page.type(INCOME, "123456.789")
    assert_nothing_is_clipped(page)


def test_nothing_is_clipped_on_the_digits_page(digits):
    assert_nothing_is_clipped(digits)


def test_long_names_and_numbers_are_not_clipped(browser, tmp_path):
    name = "months_since_the_most_recent_missed_payment_on_any_account"
    (tmp_path / "m.yaml").write_text(
        f"features: [{name}, tiny, kind]\noutputs: [{name}_next]\ncategories: {{kind: [{name}_level, b]}}\n"
        "layers: [{weights: [-1234.5, 1, 2, 3]}]"
    )
    table = tmp_path / "x.csv"
    table.write_text(f"key,{name},tiny,kind\n{name},123456789.125,-1.2345678901234567e-100,{name}_level\nb,2,3,b\n")
    with serving("--weights", tmp_path / "m.yaml", "--input", table, "--train", table, "--id", "key") as url:
        page = Page(browser, url)
        page.type("#feature-0 + input", "987654321.5")
        assert_nothing_is_clipped(page)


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
        assert page.scores() == {name: -0.5, "__proto__": 0.5}
        assert "<i>me</i>" in page["#about-row"].text and "<script>" in page["#examples"].text
        assert browser.find_elements(By.CSS_SELECTOR, "body img, body b, body i, body script") == []


def test_gaps_and_unseen_levels(browser):
    with serving("--weights", SAMPLES / "rents/model.yaml", "--input", SAMPLES / "rents/test.csv") as url:
        page = Page(browser, url)
        page.type("#feature-2 + input")
        assert "--set age=" in page["#commands"].get_property("textContent")
        assert "missing" in page["#results"].text and not page["#error"].is_displayed()
        page.type("#feature-1 + input")
        assert "area is empty" in page["#faults"].text
        page.type("#row", "8")
        assert Select(page["#feature-4"]).first_selected_option.text == "(missing)"
        page.choose("#feature-4", "electric")
        assert page.texts(".control.changed label") == ["heating"]
        page.choose("#feature-4", "(missing)")
        assert not page.texts(".control.changed")
        page.type("#row", "9")
        assert Select(page["#feature-0"]).first_selected_option.text == "new quay (unseen)"
        assert "new to the model" in page["#results"].text


def test_indices_held_columns_and_heads(browser, tmp_path):
    (tmp_path / "m.yaml").write_text("""
inputs: {shop: [1], weight: [1]}
held: [weight]
layers:
  - {type: embedding, inputs: shop, weights: [[1], [3], [5]]}
  - {name: plain, type: flatten}
  - {name: weighted, type: multiply, inputs: [plain, weight]}
  - {name: twice, inputs: plain, weights: [2]}
heads: [twice, weighted]
""")
    (tmp_path / "x.csv").write_text("shop,weight\n1,7\n0,2\n")
    with serving("--weights", tmp_path / "m.yaml", "--input", tmp_path / "x.csv", "--head", "weighted") as url:
        page = Page(browser, url)
        assert page.texts(".control label") == ["shop", "weight (held, no score)"]
        page.type("#feature-0 + input", "1.5")
        assert "whole number from 0 to 2" in page["#faults"].text
        page.type("#feature-0 + input", "2")
        assert "35" in page["#results"].text and "--head weighted" in page["#commands"].get_property("textContent")


def test_a_text_is_edited_and_stays_text(browser, monkeypatch):
    monkeypatch.chdir(ROOT)
    typed = "The <b>music</b> was great, not slow"
    with serving(*sample("reviews"), "--train", SAMPLES / "reviews" / "train.csv", "--label", "sentiment") as url:
        for page in opened(browser, url):
            assert page.value("#feature-0").startswith("The story")
            page.choose("#method", "deeplift")
            page.type("#feature-0", typed)
            assert page.is_current() and not page.texts("main b")
            explain, find = (shlex.split(line)[1:] for line in page["#commands"].text.split("\n\n"))
            expected = explanation(*explain)
            assert page.texts(".word > span") == [part["text"] for part in expected["parts"]]
            assert "".join(page.texts(".word > span")) == typed.replace(" ", "")
            leading = sorted(expected["parts"], key=lambda part: -abs(part["score"]))[:5]
            drops = list(map(float, page.texts("#drops tbody td:nth-child(3)")))
            assert drops == pytest.approx([part["drop_if_deleted"] for part in leading], rel=1e-2)
            marks = page.texts("#drops tbody td:nth-child(4)")
            assert list(map(bool, marks)) == [part["opposite_sign"] for part in leading]
            shown = [float(text.replace("\N{MINUS SIGN}", "-")) for text in page.texts(".word small")]
            scores = np.array([part["score"] for part in expected["parts"]])
            np.testing.assert_allclose(shown, scores, atol=abs(scores).max() / 100)
            assert page["#prediction"].text == f"Predicted {expected['prediction']}"
            assert page.texts(".example-text") == [example["text"] for example in explanation(*find)["examples"]]


def test_an_image_is_shown_with_its_map(browser):
    with serving(*sample("shapes", "test"), "--train", SAMPLES / "shapes" / "train") as url:
        page = Page(browser, url)
        photo, before = (each.get_attribute("src") for each in browser.find_elements(By.CSS_SELECTOR, "#pictures img"))
        assert photo != before and page["#prediction"].text == "Predicted cross"
        Select(page["#method"]).select_by_value("grad-cam")
        page.settle()
        assert page["#pictures figure + figure img"].get_attribute("src") != before
        assert page["#examples img"].get_property("naturalWidth") == 32
        explain = shlex.split(page["#commands"].text.split("\n\n")[0])[1:]
        assert explanation(*explain)["target"] == "cross" and "grad-cam" in explain


def find_changes(page, selector="#find"):
    page[selector].click()
    WebDriverWait(page.browser, 30, 0.02).until(lambda _: page["#least"].get_attribute("aria-busy") == "false")
    return page.texts("#least-answers span")


def test_a_button_applies_the_counterfactual_of_the_command(page):
    page.type("#row", "3")
    page.type(DEBT, "12000")
    assert page["#prediction"].text == "Predicted reject"
    shown = find_changes(page)
    answers = explanation(*shlex.split(page["#least-command"].text)[1:])["counterfactuals"]
    assert shown == [f"{name}: {c['from']} → {c['to']}" for each in answers for name, c in each["changes"].items()]
    assert "Proved by HiGHS" in page["#least-verdict"].text and len(answers) == 3
    for button, answer in zip(page.browser.find_elements(By.CLASS_NAME, "apply"), answers, strict=True):
        button.click()
        page.settle()
        assert page["#prediction"].text == "Predicted accept"
        assert set(page.texts(".control.changed label")) == {"debt", *answer["changes"]}
        assert float(page.cells("#outputs tr")[1][1]) == pytest.approx(answer["probability"])
    page.type(INCOME, "100")
    assert page.texts("#least-answers li") == [] and not page["#least-verdict"].text


def test_a_kept_feature_is_left_alone_until_it_is_let_go(page):
    page.type("#row", "3")
    first = find_changes(page)
    assert first[0].startswith("income")
    page[".apply"].click()
    others = find_changes(page, "#least-answers .link")
    assert others and not any(line.startswith("income") for line in others)
    assert "--freeze income" in page["#least-command"].text
    assert find_changes(page, "#kept button") == first


def test_a_regression_takes_a_value_to_reach(browser):
    with serving(*sample("diabetes")) as url:
        for page in opened(browser, url):
            page.type("#goal-value", "lots")
            assert find_changes(page) == [] and "lots" in page["#least-verdict"].text
            page.choose("#goal-sign", "at most")
            page.type("#goal-value", "80")
            assert find_changes(page)
            page[".apply"].click()
            page.settle()
            assert 79 < float(page.cells("#outputs tr")[0][1]) <= 80
