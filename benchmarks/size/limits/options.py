"""The limits of what a command may be asked for."""

from pathlib import Path

import numpy as np

from benchmarks.size.limits.probe import ONE, Probe, Runs, at, commands, on_noise
from nexplain_cli import limits

REQUEST = """
import re, subprocess, sys, urllib.request
command = [sys.executable, "-m", "nexplain_cli", *"explore --weights m.npz --input x.npy --no-browser".split()]
with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
    try:
        address = next(found[0] for line in server.stdout if (found := re.search(r"http://\\S+", line)))
        body = b'{"row": 0, "method": "contrib", "target": "y", "set": []}'.ljust(int(sys.argv[1]))
        request = urllib.request.Request(address.replace("/?", "/row?"), body, {"Content-Type": "application/json"})
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    finally:
        server.terminate()
"""


def request(folder: Path, size: int) -> Runs:
    """Returns a program that starts `explore`, and sends it one request."""
    on_noise(folder, 5, (3, 4, 1))
    return [["-c", REQUEST, size]]


def trace(folder: Path, count: int) -> Runs:
    return on_noise(folder, 1, (1000, count // 1000 - 1, 1), "contrib --trace --format json")


def samples(folder: Path, count: int) -> Runs:
    lines = (f"feature-importance --rows 0 --samples {count} --method {name}" for name in ("shapley", "gradient-shap"))
    return on_noise(folder, 2, (40, 8, 1), *lines)


def changeable(folder: Path, count: int) -> Runs:
    return on_noise(folder, 50, (count, 8, 1), "counterfactual --rows 0 --to >=1 --count 1")


def reported(folder: Path, count: int) -> Runs:
    return on_noise(folder, 50, (4, 8, 1), f"report --explain 0-{count - 1} --output report.html")


def groups(folder: Path, count: int) -> Runs:
    (folder / "m.yaml").write_text(f"features: [a]\nlayers: [{ONE}]")
    (folder / "x.csv").write_text("a,town\n" + "".join(f"{n % count},town{n % count}\n" for n in range(10 * count)))
    lines = ("feature-importance --summary", "dependence", "report --output report.html")
    return commands("m.yaml", "x.csv", *(f"{line} --group-by town" for line in lines))


def interacting(folder: Path, count: int) -> Runs:
    return on_noise(folder, 2, (count, 8, 1), "feature-importance --rows 0 --method shapley --interactions")


def units(folder: Path, count: int) -> Runs:
    return on_noise(folder, 4, (6, 8, count), "evaluate --units --task encoder --method saliency")


def individual(folder: Path, count: int) -> Runs:
    grid = ",".join(map(str, range(100)))
    return on_noise(
        folder, count // 100, (2, 4, 1), f"dependence --feature x1 --grid {grid} --individual --format json"
    )


def factored(folder: Path, size: int) -> Runs:
    random = np.random.default_rng(0)
    np.savez(folder / "m.npz", random.normal(size=(size - 1, 1)), np.zeros(1))
    # With fewer rows than weights, the solver would factor the smaller matrix of the rows.
    np.save(folder / "x.npy", random.integers(-9, 9, (size, size), np.int8))
    line = f"example-importance --rows 0 --train x.npy --method influence --solver exact --label {size - 1}"
    return commands("m.npz", "x.npy", line)


def long_run(folder: Path, rows: int) -> Runs:
    return on_noise(folder, rows, (40, 1000, 1), "feature-importance --method shapley --samples 100000")


PROBES = {
    "A request to explore": at(request, limits.REQUEST_BYTES),
    "Trace": at(trace, limits.TRACE_VALUES, 1000),
    "Samples": at(samples, limits.SAMPLES),
    "Changeable features": at(changeable, limits.CHANGEABLE_FEATURES),
    "Reported rows": at(reported, limits.REPORTED_ROWS),
    "Groups": at(groups, limits.GROUPS),
    "Interacting features": at(interacting, limits.INTERACTING_FEATURES),
    "Correlated units": at(units, limits.CORRELATED_UNITS),
    "Individual curves": at(individual, limits.INDIVIDUAL_VALUES, 100),
    "Factored matrix": at(factored, limits.EXACT_DIMENSION),
    "Hours, by rows": Probe(long_run, None, 100_000),
}
