"""How long `report` takes on the sample models, as whole processes. Prints Markdown."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
RUNS = 3
JOBS = {
    "1,000 credit rows, with every part": (
        "credit",
        "--input holdout.csv --label decision --train train.csv --group-by sex --freeze sex --only-up age "
        "--check ../../configs/credit-gate.yaml",
    ),
    "200 reviews, with training rows": ("reviews", "--input test.csv --label sentiment --train train.csv"),
}


def seconds(folder: str, flags: str, output: Path) -> float:
    command = [sys.executable, "-m", "nexplain_cli", "report", "--weights", "model.yaml", "--output", str(output)]
    started = time.perf_counter()
    subprocess.run([*command, *flags.split()], cwd=ROOT / "sample_models" / folder, check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    print("| Report | Seconds | Size |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        page = Path(scratch) / "report.html"
        for title, (folder, flags) in JOBS.items():
            best = min(seconds(folder, flags, page) for _ in range(RUNS))
            print(f"| {title} | {best:.1f} | {page.stat().st_size / 1000:.0f} KB |", flush=True)


if __name__ == "__main__":
    main()
