"""Counterfactuals on the credit sample, beside DiCE under the same constraints.

Age and sex are frozen, years_employed may only rise, and numbers stay whole and within their observed ranges.
Answers are judged here, by a forward pass that shares no code with nexplain.
"""

import contextlib
import io
import random
import time
import warnings
from typing import NamedTuple

import dice_ml
import numpy as np
import pandas as pd
import torch
import yaml
from raiutils.exceptions import UserConfigValidationException

import nexplain_cli as nx
from benchmarks.shared.folders import SAMPLES

FOLDER = SAMPLES / "credit"
ROWS, SLOW_ROWS, PROVED_ROWS = 20, 6, 200
FROZEN, RISING, LEVELS = ["age", "sex"], "years_employed", ["sex", "region"]
CONSTRAINTS = {"to": "accept", "freeze": FROZEN, "only_up": RISING}
TABLE = pd.read_csv(FOLDER / "holdout.csv").drop(columns="decision").astype(dict.fromkeys(LEVELS, object))
NUMBERS = TABLE.drop(columns=LEVELS)
SPREAD = (NUMBERS - NUMBERS.median()).abs().median()
SCALES = SPREAD.where(SPREAD > 0, NUMBERS.std(ddof=0))
ARRAYS, SCALER = dict(np.load(FOLDER / "model.npz")), yaml.safe_load((FOLDER / "model.yaml").read_text())["scaler"]


class Run(NamedTuple):
    answers: list  # a row each, or None
    seconds: float


def lead(units, convert=np.asarray):
    """Of accept over reject, in logits."""
    values = (units - convert(SCALER["mean"])) / convert(SCALER["scale"])
    for n in range(3):
        values = (values.clip(min=0) if n else values) @ convert(ARRAYS[f"W{n}"]) + convert(ARRAYS[f"b{n}"])
    return values[..., 1] - values[..., 0]


class Classifier:
    def predict_proba(self, frame):
        levels = [frame["sex"] == "male", *(frame["region"] == name for name in ("north", "south", "west"))]
        accept = 1 / (1 + np.exp(-lead(np.column_stack([frame[NUMBERS.columns].astype(float), *levels]))))
        return np.column_stack([1 - accept, accept])

    def predict(self, frame):
        return self.predict_proba(frame).argmax(axis=1)


class Network(torch.nn.Module):
    """On DiCE's encoding: numbers from 0 to 1, and then every level of sex and region."""

    def __init__(self):
        super().__init__()
        self.low, self.width = (torch.tensor(each.to_numpy(float)) for each in (NUMBERS.min(), NUMBERS.agg(np.ptp)))

    def forward(self, encoded):
        units = torch.cat([self.low + encoded[..., :5] * self.width, encoded[..., 6:]], dim=-1)
        return torch.sigmoid(lead(units, lambda each: torch.tensor(each, dtype=torch.float64)))[..., None].float()


def distance(row, answer):
    """NaN unless the answer is valid."""
    if answer is None:
        return np.nan
    home, numbers = TABLE.iloc[row], answer[NUMBERS.columns].astype(float)
    is_valid = (
        Classifier().predict(answer.to_frame().T)[0] == 1
        and (answer[FROZEN] == home[FROZEN]).all()
        and answer[RISING] >= home[RISING]
        and (numbers.between(NUMBERS.min(), NUMBERS.max()) & (numbers % 1 == 0)).all()
    )
    moves = ((numbers - home[NUMBERS.columns]).abs() / SCALES).sum() + (answer[LEVELS] != home[LEVELS]).sum()
    return moves if is_valid else np.nan


def ours(calls, **options):
    """`calls` lists the rows of each call."""
    model, started = nx.load_model(FOLDER / "model.yaml"), time.process_time()
    results = [row for rows in calls for row in nx.counterfactual(model, TABLE, rows=rows, **CONSTRAINTS, **options)]
    seconds = time.process_time() - started
    changes = [{name: after for name, (_, after) in row.counterfactuals[0].changes.items()} for row in results]
    answers = [pd.Series(TABLE.iloc[row.row].to_dict() | new) for row, new in zip(results, changes, strict=True)]
    return Run(answers, seconds), sum(row.optimal for row in results)


def dice(rows, method, count=1):
    """The nearest valid one of `count` answers."""
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    labelled = TABLE.assign(decision=Classifier().predict(TABLE))
    data = dice_ml.Data(dataframe=labelled, continuous_features=list(NUMBERS), outcome_name="decision")
    if method == "gradient":
        model = dice_ml.Model(model=Network(), backend="PYT", func="ohe-min-max")
    else:
        model = dice_ml.Model(model=Classifier(), backend="sklearn")
    ranges = {name: [column.min(), column.max()] for name, column in NUMBERS.items()}
    explainer, answers, seconds = dice_ml.Dice(data, model, method=method), [], 0.0
    for row in rows:
        started, found = time.process_time(), None
        with contextlib.suppress(UserConfigValidationException):  # how it says that it found none
            [result] = explainer.generate_counterfactuals(
                TABLE.iloc[[row]],
                count,
                desired_class=1,
                features_to_vary=[name for name in TABLE if name not in FROZEN],
                permitted_range=ranges | {RISING: [TABLE[RISING][row], TABLE[RISING].max()]},
            ).cf_examples_list
            found = result.final_cfs_df if result.final_cfs_df_sparse is None else result.final_cfs_df_sparse
        seconds += time.process_time() - started
        each = [] if found is None else [answer for _, answer in found.iterrows()]
        answers.append(min(each, key=lambda answer: np.nan_to_num(distance(row, answer), nan=np.inf), default=None))
    return Run(answers, seconds)


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    rejected = np.flatnonzero(Classifier().predict(TABLE) == 0)[:PROVED_ROWS].tolist()
    rows = rejected[:ROWS]
    ours([rows[:1]])  # imports
    (search, _), (proved, count) = ours([rows], proof_seconds=0), ours([rows])
    runs = {
        "nexplain, search": search,
        "The same, a call for each row": ours([[row] for row in rows], proof_seconds=0)[0],
        f"nexplain, with proof ({count} proved)": proved,
    }
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        runs |= {f"DiCE, {method}": dice(rows, method) for method in ("random", "genetic", "kdtree")}
        runs["DiCE, gradient"] = dice(rows[:SLOW_ROWS], "gradient")
        runs["DiCE, genetic, the nearest of 5"] = dice(rows, "genetic", 5)
    searched = np.array(list(map(distance, rows, search.answers)))
    print("| Method | Valid | Mean distance | The search's, on those rows | ms a row | Times the search's |")
    print("|---|---|---|---|---|---|")
    for name, run in runs.items():
        distances = np.array(list(map(distance, rows, run.answers)))
        valid = ~np.isnan(distances)
        assert valid.all() or name.startswith("DiCE")
        means = " | ".join(
            f"{each[: len(valid)][valid].mean():.3f}" if valid.any() else "" for each in (distances, searched)
        )
        seconds = run.seconds / len(valid)
        pace = f"{1000 * seconds:,.1f} | {seconds / (search.seconds / ROWS):,.0f}×"
        print(f"| {name} | {valid.sum()} of {len(valid)} | {means} | {pace} |", flush=True)
    (search, _), (proved, count) = ours([rejected], proof_seconds=0), ours([rejected])
    searched, least = (np.array(list(map(distance, rejected, run.answers))) for run in (search, proved))
    print(
        f"\nThe first {len(rejected)} rejected rows: {np.isfinite(searched + least).sum()} valid, {count} proved. "
        f"The search took {search.seconds:.2f} s, and the proofs {proved.seconds - search.seconds:.0f} s. "
        f"The search was within 1% of the least on {(searched <= 1.01 * least).sum()}, "
        f"and at worst {(searched / least).max() - 1:.1%} over."
    )


if __name__ == "__main__":
    main()
