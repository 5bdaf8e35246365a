import compileall
import gc
import os
import shutil
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import settings

# On arrays this small, threads mostly spin. NumPy reads this as it loads, and .ci/run asks for two.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Where Python writes no bytecode, every process that a test starts would compile the package anew.
compileall.compile_dir(Path(find_spec("nexplain_cli").origin).parent, quiet=2)
gc.set_threshold(10_000)  # as the command does

pytest.register_assert_rewrite("helpers", "networks")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # the libraries stay, so searching them for garbage only takes time


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Works in an empty folder; write(name, text or bytes) makes a file there and returns its name."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write


@pytest.fixture
def plot(write, monkeypatch):
    """Runs a command with --plot, and gives its JSON, its figure and the texts in its SVG."""
    from helpers import nexplain
    from matplotlib.figure import Figure

    figures, save = [], Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda self, *rest, **options: figures.append(self) or save(self, *rest, **options)
    )

    def plot(*arguments):
        result = nexplain(*arguments, "--plot", "p.svg", "--format", "json")
        assert result.status == 0, result.err
        return result.json, figures[-1], [text.text for text in ElementTree.parse("p.svg").iterfind(".//{*}text")]

    return plot


@pytest.fixture(scope="module")
def browser():
    from selenium import webdriver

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
