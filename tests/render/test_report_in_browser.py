"""The report in real headless Chromium."""

import base64
import csv
import re

import numpy as np
import pytest
import yaml
from reports import page, read

pytestmark = pytest.mark.slow
# Names that a page, a template or a plot could take for its own syntax.
FEATURES = ["<b>debt</b> & co", "$x_1$ {{ 7 * 7 }}", "</svg><i>zone"]
LEVELS, CLASSES, GROUPS = ["<u>n", "s --> w"], ['"no" <a>', "yes</td>"], ["<em>a", "&amp;" + "b" * 150]
TAGS = "b, i, u, em, main a, img, script"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    model = {
        "features": FEATURES,
        "categories": {FEATURES[2]: LEVELS},
        "outputs": CLASSES,
        "wording": dict.fromkeys(FEATURES, "<b>Too</b> much"),
        "layers": [{"weights": [[1, -1], [0, 1], [0, 1], [1, 0]], "activation": "softmax"}],
    }
    (folder / "<i>.yaml").write_text(yaml.safe_dump(model))
    (folder / "gate.yaml").write_text("checks: [{completeness: {name: <b>sums}}]")
    with (folder / "rows.csv").open("w", newline="") as file:
        rows = [
            [*random.normal(size=2), LEVELS[n % 2], CLASSES[n % 3 % 2], GROUPS[n < 20], f"<u>{n}\x1b"]
            for n in range(40)
        ]
        csv.writer(file).writerows([[*FEATURES, "y", "<i>team", "id"], *rows])
    flags = ["--weights", folder / "<i>.yaml", "--input", folder / "rows.csv", "--train", folder / "rows.csv"]
    flags += [
        "--label",
        "y",
        "--id",
        "id",
        "--group-by",
        "<i>team",
        "--check",
        folder / "gate.yaml",
        "--explain",
        "0,1",
    ]
    page(*flags, "--target", "0", "--proof-seconds", "0", output=folder / "report.html")
    return folder / "report.html"


@pytest.fixture
def run(browser, path):
    browser.get(path.as_uri())
    return lambda script: browser.execute_script(f"const all = q => [...document.querySelectorAll(q)]; return {script}")


def test_users_text_stays_text(run):
    assert run(f"all('{TAGS}').length") == 0
    prose, plots = run("document.body.innerText"), run("all('svg text').map(each => each.textContent)")
    for text in [*FEATURES, *LEVELS, *CLASSES, *GROUPS, "<b>Too</b> much", "<b>sums", "<u>0\\x1b", "<i>team"]:
        assert text in prose
    assert {*FEATURES, *LEVELS} <= set(plots)
    assert run("document.title") == "Model report: <i>.yaml on rows.csv"


def test_it_loads_nothing_and_every_reference_is_its_own(run, browser, path):
    assert run("performance.getEntriesByType('resource').length") == 0
    assert browser.get_log("browser") == []
    assert "://" not in path.read_text("utf-8")
    elements = list(read(path).descendants())
    ids = [each.attributes["id"] for each in elements if "id" in each.attributes]
    links = [
        value for each in elements for key, value in each.attributes.items() if key in ("href", "src", "clip-path")
    ]
    assert len(set(ids)) == len(ids)
    assert {link.removeprefix("url(").strip("#)") for link in links if not link.startswith("data:")} <= set(ids)


@pytest.mark.parametrize("width", [360, 1280])
def test_it_fits_the_window(run, browser, width):
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    assert run("document.documentElement.scrollWidth <= innerWidth")
    sizes = run("all('svg').map(each => each.getBoundingClientRect()).map(box => [box.width, box.height])")
    assert len(sizes) == 7 and np.min(sizes) > 80


def test_it_prints_with_nothing_cut_off(run, browser):
    pdf = base64.b64decode(browser.execute_cdp_cmd("Page.printToPDF", {})["data"])
    assert 4 <= len(re.findall(rb"/Type /Page\b", pdf)) <= 9
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    a4 = {"width": 672, "height": 990, "deviceScaleFactor": 1, "mobile": False}  # within the margins
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", a4)
    assert run("Math.max(...all('table, svg, pre').map(each => each.getBoundingClientRect().right))") <= 672
    # What cannot break moves to the next page whole, and leaves its own height empty.
    assert run("Math.max(...all('svg, .together').map(each => each.getBoundingClientRect().height))") < 0.45 * 990
    assert run("all('section, article').every(each => getComputedStyle(each).breakInside == 'auto')")
