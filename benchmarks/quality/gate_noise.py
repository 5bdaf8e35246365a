"""What the sample gate measures on fair and faulty retrained twins."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import nexplain_cli as nx
from benchmarks.shared.folders import ROOT, SAMPLES

sys.path.insert(0, str(SAMPLES))
from applicants import BIAS, COLUMNS, Applicants
from build import CREDIT_ROWS, credit_model, write_csv

SEEDS = range(1, 21)
MEASURED = ["max_share sex", "swap sex", "drift"]


def top_reasons(weights: Path, rows: pd.DataFrame) -> np.ndarray:
    result = nx.feature_importance(nx.load_model(weights), rows, target="accept", versus="reject", baseline="mean")
    return abs(result.scores).argmax(axis=1)


def measure(
    folder: Path, train: Applicants, holdout: Applicants, bias: float, is_reversed: bool, seed: int
) -> list[float]:
    weights, table = folder / "twin.yaml", folder / "holdout.csv"
    credit_model(weights, train, seed, bias)
    if is_reversed:  # as when the labels are encoded the other way round
        about = yaml.safe_load(weights.read_text())
        weights.write_text(yaml.safe_dump(about | {"outputs": about["outputs"][::-1]}))
    write_csv(table, [*COLUMNS, "decision"], holdout.table())
    report, rows = nx.check(ROOT / "configs/credit-gate.yaml", weights, table), pd.read_csv(table)
    verdicts = {each.name: each.verdict for each in report.outcomes}
    changed = top_reasons(weights, rows) != top_reasons(SAMPLES / "credit/model.yaml", rows)
    outcomes = nx.check(ROOT / "configs/credit-outcomes.yaml", weights, table)
    return [
        *(verdicts[name].measured for name in MEASURED),
        changed.mean(),
        outcomes.outcomes[0].verdict.measured,
        report.passed,
        outcomes.passed,
    ]


if __name__ == "__main__":
    train, holdout = Applicants.drawn(CREDIT_ROWS, 0), Applicants.drawn(1000, 1)
    twins = {"Reseeded": (train, holdout, 0, False), "Biased labels": (train, holdout, BIAS, False)}
    twins["Biased through a proxy"] = (train.with_proxy(), holdout.with_proxy(), 0, False)
    twins["Reversed labels"] = (train, holdout, 0, True)
    print(
        f"| Twins | {' | '.join(MEASURED)} | Top reason changed | outcome_gap | Pass | Pass outcomes |\n{'|---' * 8}|"
    )
    for name, twin in twins.items():
        with tempfile.TemporaryDirectory() as scratch:
            *figures, passed, equal = np.array([measure(Path(scratch), *twin, seed) for seed in SEEDS]).T
        spans = " | ".join(f"{100 * column.min():.1f} to {column.max():.1%}" for column in figures)
        print(f"| {name} | {spans} | {passed.sum():.0f} of {len(SEEDS)} | {equal.sum():.0f} of {len(SEEDS)} |")
