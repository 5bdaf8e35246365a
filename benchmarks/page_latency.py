"""How long the what-if page takes from a slider's move to its new numbers, in headless Chromium. Prints Markdown."""

import shutil
import statistics
import subprocess
from pathlib import Path

from selenium import webdriver

SAMPLES = Path(__file__).parent.parent / "sample_models"
TABLES = {
    "wine": ("test", "train"),
    "diabetes": ("test", "train"),
    "digits": ("test", "train"),
    "credit": ("holdout",) * 2,
}
TIME_EVERY_METHOD = """
const done = arguments[0], main = document.querySelector("main"), times = {};
const settled = () => new Promise((resolve) => new MutationObserver((_, observer) => {
  if (main.ariaBusy === "false") { observer.disconnect(); main.offsetHeight; resolve(); }
}).observe(main, { attributes: true }));
(async () => {
  while (main.ariaBusy !== "false") await new Promise((resolve) => setTimeout(resolve, 50));
  const menu = document.getElementById("method"), slider = document.querySelectorAll("[type=range]")[2];
  for (const { value } of menu.options) {
    menu.value = value;
    menu.dispatchEvent(new Event("change"));
    await settled();
    times[value] = [];
    for (let n = 0; n < 30; n++) {
      const started = performance.now();
      slider.value = Number(slider.min) + (slider.max - slider.min) * n / 30;
      slider.dispatchEvent(new Event("input"));
      await settled();
      times[value].push(performance.now() - started);
      await new Promise((resolve) => setTimeout(resolve, 30));
    }
  }
  done(times);
})();
"""

if __name__ == "__main__":
    options = webdriver.ChromeOptions()
    for flag in ("--headless=new", "--no-sandbox", "--no-proxy-server"):
        options.add_argument(flag)
    print("| Sample | Median ms, by method | Slowest method | Its slowest update, ms |\n|---|---|---|---|")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.set_script_timeout(600)
        for name, (rows, train) in TABLES.items():
            files = ["--weights", "model.yaml", "--input", f"{rows}.csv", "--train", f"{train}.csv", "--no-browser"]
            with subprocess.Popen(
                ["nexplain", "explore", *files], cwd=SAMPLES / name, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            ) as server:
                try:
                    browser.get(server.stdout.readline().decode())
                    times = browser.execute_async_script(TIME_EVERY_METHOD)
                finally:
                    server.terminate()
            medians = {method: statistics.median(each) for method, each in times.items()}
            slowest = max(medians, key=medians.get)
            span = f"{min(medians.values()):.0f} to {medians[slowest]:.0f}"
            print(f"| {name} | {span} | {slowest} | {max(times[slowest]):.0f} |")
