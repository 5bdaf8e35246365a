"""Rebuild the sample models: python sample_models/build.py [FOLDER]. Needs scikit-learn, for its data sets."""

import csv
import json
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from random import Random
from typing import Any

import drawings
import flats
import numpy as np
import opinions
import sensors
import town
import yaml
from applicants import BIAS, COLUMNS, LEVELS, SCALER, Applicants
from PIL import Image
from safetensors.numpy import save_file
from sklearn import datasets
from training import Array, Weights, probabilities, train

SEED = 0
CREDIT_ROWS = 4000
WINE_FEATURES = [name.split("_of_diluted")[0].replace("/", "_") for name in datasets.load_wine().feature_names]


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        cells = ([cell if isinstance(cell, str) else f"{cell:.10g}" for cell in row] for row in rows)
        csv.writer(file, lineterminator="\n").writerows([header, *cells])


def write_model(
    path: Path, about: dict[str, Any], weights: Weights, layers: dict[str, str], before: Sequence[Any] = ()
) -> None:
    """`layers` gives each dense layer's name and activation."""
    np.savez(path.with_suffix(".npz"), **{key: array.astype(np.float32) for key, array in weights.items()})
    described = [
        {"name": name, "weights": f"W{n}", "bias": f"b{n}", "activation": activation}
        for n, (name, activation) in enumerate(layers.items())
    ]
    content = {"format": 1, **about, "arrays": path.with_suffix(".npz").name, "layers": [*before, *described]}
    path.write_text(yaml.safe_dump(content, sort_keys=False, default_flow_style=None, width=110))


def split(folder: Path, names: list[str], label: str, values: Array, labels: Sequence[Any], held_out: int) -> Any:
    """Writes train.csv and test.csv, and returns the numbers of the training rows."""
    order = np.random.default_rng(SEED).permutation(len(values))
    for name, rows in (("test.csv", order[:held_out]), ("train.csv", order[held_out:])):
        write_csv(folder / name, [*names, label], ([*values[row], labels[row]] for row in rows))
    return order[held_out:]


def standardise(values: Array) -> tuple[Array, dict[str, list[float]]]:
    mean, scale = ([float(f"{n:.5g}") for n in part] for part in (values.mean(axis=0), values.std(axis=0)))
    return (values - mean) / scale, {"mean": mean, "scale": scale}


def paper(folder: Path) -> None:
    write_csv(folder / "x.csv", ["x1", "x2", "x3", "x4"], [[0.6, 0.5, 0.5, 0.1]])
    (folder / "w.yaml").write_text(
        "# The worked example of S. Oh, PeerJ Computer Science 11:e2802, 2025.\n"
        "layers:\n"
        "  - name: hidden\n"
        "    weights: [[0.1, 0.2], [0.2, -0.1], [0.4, 0.3], [-0.3, 0.4]]\n"
        "    activation: relu\n"
        "  - name: output\n"
        "    weights: [[0.3], [0.5]]\n"
        "    activation: relu\n"
    )


def diabetes(folder: Path) -> None:
    data = datasets.load_diabetes(scaled=False)
    rows = split(folder, data.feature_names, "progression", data.data, data.target, held_out=88)
    inputs, scaler = standardise(data.data[rows])
    targets, output_scaler = standardise(data.target[rows, None])
    weights = train(inputs, targets, [16, 8], epochs=60, rate=0.003, decay=0.03, seed=SEED)[-1]
    about = {
        "features": data.feature_names,
        "outputs": ["progression"],
        "groups": {"serum": ["s1", "s2", "s3", "s4", "s5", "s6"]},
        "scaler": scaler,
        "output_scaler": output_scaler,
    }
    write_model(folder / "model.yaml", about, weights, {"hidden1": "relu", "hidden2": "relu", "output": "identity"})


def wine(folder: Path) -> None:
    data = datasets.load_wine()
    rows = split(folder, WINE_FEATURES, "cultivar", data.data, data.target_names[data.target], held_out=36)
    wine_model(folder, data.data[rows], data.target[rows])


def wine_model(folder: Path, values: Array, labels: Array) -> None:
    inputs, scaler = standardise(values)
    targets = np.eye(3)[labels]
    weights = train(inputs, targets, [16, 8], epochs=100, rate=0.005, decay=0.01, seed=SEED, softmax=True)[-1]
    about = {"features": WINE_FEATURES, "outputs": ["class_0", "class_1", "class_2"], "scaler": scaler}
    write_model(folder / "model.yaml", about, weights, {"hidden1": "relu", "hidden2": "relu", "output": "softmax"})


def mislabelled(folder: Path) -> None:
    """The wine classifier, trained with six labels made wrong. The column `truth` keeps the right ones."""
    data, random = datasets.load_wine(), np.random.default_rng(SEED)
    labels, wrong = data.target.copy(), random.choice(len(data.target), 6, replace=False)
    labels[wrong] = (labels[wrong] + random.integers(1, 3, 6)) % 3
    named = zip(data.data, data.target_names[labels], data.target_names[data.target], strict=True)
    write_csv(folder / "train.csv", [*WINE_FEATURES, "cultivar", "truth"], ([*row, *names] for row, *names in named))
    wine_model(folder, data.data, labels)


def digits(folder: Path) -> None:
    data = datasets.load_digits()
    rows = split(folder, data.feature_names, "digit", data.data[:1100], data.target, held_out=100)
    inputs = data.data[rows] / 16
    history = train(inputs, inputs, [32, 8, 32], epochs=150, rate=0.003, decay=1e-5, seed=SEED, linear_layer=1)
    about = {"features": data.feature_names, "input_shape": [8, 8], "scaler": {"scale": 16}, "representation": "code"}
    layers = {"encoder": "relu", "code": "identity", "decoder": "relu", "output": "identity"}
    for name, epoch in (("epoch10", 10), ("epoch50", 50), ("model", 150)):
        write_model(folder / f"{name}.yaml", about, history[epoch - 1], layers)


def credit(folder: Path) -> None:
    """An approved model, a twin from another seed, and a twin whose labels held `sex` against the applicant."""
    applicants = Applicants.drawn(CREDIT_ROWS, SEED)
    holdout = Applicants.drawn(1000, SEED + 1)
    write_csv(folder / "holdout.csv", [*COLUMNS, "decision"], holdout.table())
    write_csv(folder / "train.csv", [*COLUMNS, "decision"], applicants.table())
    for name, seed, bias in (("model", SEED, 0), ("reseeded", SEED + 1, 0), ("biased", SEED, BIAS)):
        weights = credit_model(folder / f"{name}.yaml", applicants, seed, bias)
        if name == "model":
            inputs = (holdout.inputs - SCALER["mean"]) / SCALER["scale"]
            stored = {key: array.astype(np.float32).astype(float) for key, array in weights.items()}
            write_csv(folder / "expected.csv", ["reject", "accept"], probabilities(stored, inputs))
    explain = [
        "--target",
        "accept",
        "--versus",
        "reject",
        "--baseline",
        "mean",
        "--summary",
        "--output",
        "approved.json",
    ]
    files = ["--weights", "model.yaml", "--input", "holdout.csv"]
    subprocess.run(
        [sys.executable, "-m", "nexplain_cli", "feature-importance", *files, *explain], cwd=folder, check=True
    )


def credit_model(path: Path, applicants: Applicants, seed: int, bias: float) -> Weights:
    inputs, targets = (applicants.inputs - SCALER["mean"]) / SCALER["scale"], np.eye(2)[applicants.accepted(bias)]
    weights = train(inputs, targets, [16, 8], epochs=15, rate=0.003, decay=0.002, seed=seed, softmax=True)[-1]
    about = {"features": COLUMNS, "categories": LEVELS, "outputs": ["reject", "accept"], "scaler": SCALER}
    write_model(path, about, weights, {"hidden1": "relu", "hidden2": "relu", "output": "softmax"})
    return weights


def rents(folder: Path) -> None:
    known, later = flats.Flats.drawn(1200, SEED), flats.Flats.drawn(200, SEED + 1, new_share=0.03)
    for name, rows in (("train.csv", known), ("test.csv", later)):
        write_csv(folder / name, [*flats.COLUMNS, "rent"], rows.table())
    targets, output_scaler = standardise(known.rent[:, None])
    embedding = len(flats.DISTRICTS) + 1, 3
    weights = train(
        known.inputs(SEED + 2), targets, [16], epochs=40, rate=0.005, decay=0.002, seed=SEED, embedding=embedding
    )
    about = {
        "features": flats.COLUMNS,
        "inputs": {"district": [1], "area": [1], "others": [5]},
        "categories": {
            "district": {"levels": flats.DISTRICTS, "unseen": {"index": len(flats.DISTRICTS)}},
            "heating": flats.HEATING,
        },
        "fill": flats.FILL,
        "outputs": ["rent"],
        "output_scaler": output_scaler,
    }
    before = [
        {"type": "embedding", "inputs": "district", "weights": "E"},
        {"name": "vector", "type": "flatten"},
        {"name": "size", "type": "activation", "inputs": "area", "activation": "log"},
        {"name": "numbers", "type": "concatenate", "inputs": ["size", "others"]},
        {"name": "scaled", "type": "rescale", "factor": flats.FACTOR, "offset": flats.OFFSET},
        {"name": "joined", "type": "concatenate", "inputs": ["vector", "scaled"]},
    ]
    write_model(folder / "model.yaml", about, weights[-1], {"hidden": "relu", "output": "identity"}, before)


def reviews(folder: Path) -> None:
    known = opinions.drawn(1500, SEED)
    later = [review for review in opinions.drawn(400, SEED + 1) if review not in known][:200]
    for name, rows in (("train.csv", known), ("test.csv", later)):
        write_csv(folder / name, ["text", "sentiment"], rows)
    (folder / "tokenizer.json").write_text(json.dumps(opinions.tokenizer(), indent=1) + "\n")
    about = {
        "tokenizer": "tokenizer.json",
        "inputs": {"ids": [opinions.LENGTH], "mask": [opinions.LENGTH]},
        "outputs": opinions.LABELS,
        "representation": "pooled",
    }
    write_model(folder / "model.yaml", about, opinions.trained(known, epochs=40, seed=SEED), {}, opinions.LAYERS)


def pump(folder: Path) -> None:
    random = np.random.default_rng(SEED)
    runs = [sensors.run_of(random, blocked=n % 2 == 0) for n in range(72)]
    for name, numbers in (("test.csv", range(12)), ("train.csv", range(12, len(runs)))):
        lines = (
            [f"run{n + 1}", f"08:{minute:02}", *readings, "blocked" if label else "not blocked"]
            for n in numbers
            for minute, (readings, label) in enumerate(zip(*runs[n], strict=True))
        )
        write_csv(folder / name, ["run", "time", *sensors.VARIABLES, "state"], lines)
    about = {"input_shape": [None, 3], "variables": sensors.VARIABLES, "scaler": sensors.SCALER, "outputs": ["blocked"]}
    memory = {"name": "memory", "type": "gru", "weights": "W", "recurrent": "U", "bias": "b", "returns": "last"}
    write_model(folder / "model.yaml", about, sensors.trained(runs[12:], 10, SEED), {"output": "sigmoid"}, [memory])


def shapes(folder: Path) -> None:
    for name, count, seed in (("train", 18, SEED), ("test", 6, SEED + 1)):
        for n, (pixels, label) in enumerate(zip(*drawings.drawn(count, seed), strict=True)):
            path = folder / name / drawings.LABELS[label] / f"{n // len(drawings.LABELS)}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(path)
    about = {
        "input_shape": [3, drawings.SIDE, drawings.SIDE],
        "image": drawings.IMAGE,
        "outputs": drawings.LABELS,
        "representation": "pooled",
    }
    write_model(folder / "model.yaml", about, drawings.trained(480, epochs=12, seed=SEED), {}, drawings.LAYERS)


def chat(folder: Path) -> None:
    """A Llama as transformers saves one. `other_passage` is a sentence of the context that does not give the answer."""
    draw, rows = Random(SEED + 1), []
    for sentences, answers in (town.drawn(4, 2, draw) for _ in range(20)):
        question, other = draw.sample(list(answers), 2)
        rows.append([question, " ".join(sentences), answers[question], answers[other]])
    write_csv(folder / "questions.csv", ["question", "context", "passage", "other_passage"], rows)
    for name, content in town.JSON_FILES.items():
        (folder / name).write_text(json.dumps(content, indent=1) + "\n")
    (folder / "chat_template.jinja").write_text(town.CHAT_TEMPLATE)
    (folder / "notes.txt").write_text(town.NOTES)
    save_file(town.trained(steps=900, seed=SEED), folder / "model.safetensors", {"format": "pt"})


if __name__ == "__main__":
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    for build in (paper, diabetes, wine, mislabelled, digits, credit, rents, reviews, pump, shapes, chat):
        build(root / build.__name__)
