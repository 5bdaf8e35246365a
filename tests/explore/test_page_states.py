"""What the page shows while it works, refuses, locks and copies, in real headless Chromium."""

import shlex

import pytest
from helpers import ROOT, SAMPLES, sample
from selenium.webdriver import Keys
from selenium.webdriver.support.ui import Select, WebDriverWait
from serving import CREDIT, serving
from test_page import Page, assert_nothing_is_clipped, explanation, find_changes

pytestmark = pytest.mark.slow
AREA, AGE = "#feature-1 + input", "#feature-2 + input"
ARGUMENTS = {
    "credit": CREDIT,
    "rents": sample("rents"),
    "shapes": sample("shapes", "test"),
    "reviews": sample("reviews"),
}


@pytest.fixture(scope="module", params=["credit"])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def url(name):
    with serving(*ARGUMENTS[name]) as url:
        yield url


@pytest.fixture
def page(browser, url, monkeypatch):
    monkeypatch.chdir(ROOT)
    yield Page(browser, url)
    browser.execute_script("sessionStorage.clear()")
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


def on(*names):
    return pytest.mark.parametrize("name", names, indirect=True)


def wait(page, condition):
    WebDriverWait(page.browser, 20, 0.02).until(lambda _: condition())


def own_explanation(page):
    return explanation(*shlex.split(page["#commands"].text)[1:])


@on(*ARGUMENTS)
def test_it_opens_as_feature_importance_does(page, name):
    assert own_explanation(page) == explanation("feature-importance", *ARGUMENTS[name], "--rows", 0)


@on("shapes")
def test_a_slow_method_shows_that_it_works_and_gives_way(page):
    Select(page["#method"]).select_by_value("shapley")
    assert not page["#copy"].is_enabled()
    wait(page, lambda: "Working on shapley" in page["#working"].text)
    assert float(page["#results"].value_of_css_property("opacity")) < 0.5 and not page["#commands"].text
    page["#next"].click()
    wait(page, lambda: "id cross/1.png" in page["#about-row"].text)
    page.choose("#method", "grad-cam")
    assert page.is_current() and not page["#working"].is_displayed()
    assert "grad-cam" in page["#commands"].text and "--rows 1" in page["#commands"].text
    assert page.texts("#key > span:has(.positive)") == page.texts("#key > span") == ["raises it →"]


def test_grad_cam_of_two_classes_opens_on_its_own_default(browser, tmp_path):
    model = (SAMPLES / "shapes" / "model.yaml").read_text().replace("model.npz", str(SAMPLES / "shapes" / "model.npz"))
    model = model.replace("[cross, ring, triangle]", "[cross, other]").replace("softmax", "identity")
    (tmp_path / "m.yaml").write_text(model + "- {weights: [[1, 0], [0, 1], [0, 1]], activation: softmax}\n")
    arguments = ["--weights", tmp_path / "m.yaml", "--input", SAMPLES / "shapes" / "test"]
    with serving(*arguments) as url:
        page = Page(browser, url)
        page.choose("#method", "grad-cam")
        assert own_explanation(page) == explanation(
            "feature-importance", *arguments, "--method", "grad-cam", "--rows", 0
        )
        assert page.texts("#key > span:has(.negative)") == page.texts("#key > span") == ["towards cross →"]


@on("rents")
def test_a_value_without_a_result_is_named_and_the_row_outlives_a_reload(page):
    page.type(AREA, "0")
    for _ in range(2):
        page.refuses(AREA, "preprocessing has no value when area is 0.")
        assert [page.value(each) for each in ("#feature-0", AGE, "#feature-4")] == ["harbour", "80", "gas"]
        assert "missing" not in page["#inputs"].text.lower().replace("(missing)", "")
        page.reload()
    page.type(AREA, "74")
    assert page.is_current() and "--set" not in page["#commands"].text


def test_an_edit_can_mend_a_row_without_a_result(browser, tmp_path):
    (tmp_path / "x.csv").write_text("district,area,age,floor,heating\npark,0,5,1,gas\n")
    rents = SAMPLES / "rents"
    with serving(
        "--weights", rents / "model.yaml", "--input", tmp_path / "x.csv", "--train", rents / "train.csv"
    ) as url:
        page = Page(browser, url)
        page.type(AGE, "6")
        assert "'area'" in page["#error"].text and page[AGE].get_attribute("aria-invalid") == "false"
        page.type(AREA, "50")
        assert page.is_current() and "was" not in page["#outputs"].text


@on("rents")
def test_a_gap_says_what_fills_it(page):
    page.type("#row", "8")
    page.type(AGE)
    assert list(filter(None, page.texts(".gap"))) == [f"Missing, so the model fills in {each}." for each in (40, "gas")]
    assert {"missing → 40", "missing → gas"} < set(page.texts("#waterfall .value"))
    assert_nothing_is_clipped(page)
    scores = page.scores()
    page.type(AGE, "40")
    page.choose("#feature-4", "gas")
    assert page.scores() == pytest.approx(scores) and not any(page.texts(".gap"))


@on("rents")
def test_a_goal_is_refused_in_the_pages_own_words(page):
    for text in ("1,500", "", "1e999"):
        page.type("#goal-value", text)
        assert find_changes(page) == [] and page["#goal-value"].get_attribute("aria-invalid") == "true"
        assert page["#least-verdict"].text.startswith("The value to reach") and "--" not in page["#least"].text
    page.type("#goal-value", "1500")
    for column in range(5):
        page[f"#feature-{column} ~ .lock"].click()
    assert find_changes(page) == [] and page["#least-verdict"].text.startswith("Locking leaves no feature")
    page["#feature-1 ~ .lock"].click()
    page.reload()
    assert [line.split(":")[0] for line in find_changes(page)] == ["area"] and page.value("#goal-value") == "1500"


@on("credit")
def test_a_field_is_locked_before_any_search_and_stays_so(page):
    page.type("#row", "3")
    page.type("#feature-1 + input", "23200", Keys.TAB, Keys.SPACE)
    page.reload()
    assert page["#feature-1 ~ .lock"].get_attribute("aria-pressed") == "true"
    changes = find_changes(page)
    assert changes and not any(line.startswith("income") for line in changes)
    assert "--freeze income" in page["#least-command"].text
    page["#feature-1 ~ .lock"].click()
    assert page.texts("#least-answers li, #kept button") == []


@on("credit")
def test_rounding_makes_no_tie_and_no_certainty(page):
    page.type("#row", "3")
    find_changes(page)
    page[".apply"].click()
    page.settle()
    reject, accept = (float(text[:-1]) for text in page.texts("#outputs td:nth-child(2)"))
    assert 49.9 < reject < 50 < accept < 50.1
    page.type("#feature-1 + input", "9e6")
    assert page.texts("#outputs td:nth-child(2)") == ["<0.1%", ">99.9%"]


def test_rounding_never_puts_an_answer_short_of_its_goal(browser, tmp_path):
    (tmp_path / "m.yaml").write_text("layers: [{weights: [1000]}]")
    (tmp_path / "x.csv").write_text("x\n0.5\n200.5\n")
    with serving("--weights", tmp_path / "m.yaml", "--input", tmp_path / "x.csv") as url:
        page = Page(browser, url)
        page.type("#goal-value", "123412.3")
        find_changes(page)
        page[".apply"].click()
        page.settle()
        shown = page["#least-answers p.note"].text.split()[-1], page["#outputs .number"].text
        assert all(123412.3 <= float(text) < 124000 for text in shown), shown


@on("credit")
def test_either_class_can_be_the_target(page):
    page.choose("#target", "reject")
    assert page.is_current() and "--target reject --versus accept" in page["#commands"].text


@on("credit")
def test_copy_says_whether_it_copied(page):
    page["#copy"].click()
    wait(page, lambda: page["#copied"].text == "Copied")
    command = page["#commands"].text
    page.type("#row")
    page["#row"].send_keys(Keys.CONTROL, "v")
    assert page.value("#row") == command and not page["#copied"].text
    page.type("#row", "0")
    page.browser.execute_script("navigator.clipboard.writeText = () => Promise.reject()")
    page["#copy"].click()
    wait(page, lambda: "would not copy" in page["#copied"].text)
    assert page.browser.execute_script("return String(getSelection())") == command


def test_the_page_and_its_command_follow_a_threshold(browser, monkeypatch):
    monkeypatch.chdir(ROOT)
    with serving(*CREDIT, "--threshold", 0.8938) as url:
        page = Page(browser, url)
        assert page["#prediction"].text == "Predicted reject" == f"Predicted {own_explanation(page)['prediction']}"
        assert page["#rule"].text == "Threshold: accept is predicted from a probability of 0.8938."
        assert "89.37%" in page["#outputs"].text
        assert page.texts("#waterfall .total:last-child td") == ["threshold", "", "2.13", ""]
