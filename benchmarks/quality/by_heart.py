"""Influence against real retraining, on networks whose training loss is near 0.

Each classifier has four like rows with a wrong label, which spoil its first query. The texts are made up, and a head is
trained on all-MiniLM-L6-v2. The tables are scikit-learn's. A cell is the mean over three seeds, or three topics.

    python -m benchmarks by-heart
"""

import itertools
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from sklearn import datasets
from torch import Tensor, nn

import nexplain_cli as nx
from benchmarks.shared.scores import in_training_order, spearman

SEEDS, TOPICS = (10, 11, 12), ("shipping", "repair", "taxi")
ROWS, QUERIES, HALVES, GROUP, AT_ONCE = 120, 20, 100, 4, 20
THINGS = ("food", "room", "staff", "price", "view", "bed", "pool", "wifi")
ASKED_ABOUT = ("food", "bed", "garden", "music", "wifi")
RUNS = {"`--damping 0.01`": {"damping": 0.01}, "Default": {}}


class Task(NamedTuple):
    """The first GROUP rows have the wrong labels, and the last QUERIES are not trained on."""

    rows: Tensor
    labels: Tensor
    network: nn.Sequential
    steps: int
    rate: float
    parameters: str = "all"


def table(load: Callable, seed: int) -> Task:
    torch.manual_seed(seed)
    rows, labels = map(torch.tensor, load(return_X_y=True))
    some, is_regression = torch.randperm(len(rows))[: ROWS + QUERIES], labels.is_floating_point()
    rows, labels = ((rows - rows.mean(0)) / rows.std(0).clamp(min=1e-9))[some].float(), labels[some]
    if is_regression:
        network = nn.Sequential(nn.Linear(rows.shape[1], 64), nn.Tanh(), nn.Linear(64, 1))
        return Task(rows, ((labels - labels.mean()) / labels.std()).float(), network, 1000, 0.015)
    classes = int(labels.max()) + 1
    rows[:GROUP], labels[:GROUP] = rows[ROWS] + torch.randn_like(rows[:GROUP]) / 2, (labels[ROWS] + 1) % classes
    return Task(rows, labels, nn.Sequential(nn.Linear(rows.shape[1], 32), nn.ReLU(), nn.Linear(32, classes)), 300, 0.02)


@cache
def encoder() -> tuple:
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    return AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name).requires_grad_(False)


def texts(classes: int, seed: int) -> Task:
    torch.manual_seed(seed)
    topic, moods = TOPICS[SEEDS.index(seed)], ["awful poor terrible", "great lovely perfect", "average ordinary"]
    pairs = [(text.format(topic), 0) for text in ("Fast {}!", "Easy {}, thanks.", "Superb {}.", "Happy with the {}.")]
    for thing, label in itertools.product(THINGS, range(classes)):
        pairs += [(f"The {thing} was {mood}.", label) for mood in moods[label].split()]
    asked = itertools.product(ASKED_ABOUT, enumerate(["Bad", "Nice", "Dreadful", "Wonderful"]))
    pairs += [(f"The {topic} was fast and great.", 1)]
    pairs += [(f"{mood} {thing}.", place % 2) for thing, (place, mood) in asked][: QUERIES - 1]
    tokenizer, bert = encoder()
    states = bert(**tokenizer([text for text, _ in pairs], padding=True, return_tensors="pt")).last_hidden_state
    network = nn.Sequential(bert.pooler.dense, nn.Tanh(), nn.Linear(384, classes))
    return Task(states[:, 0], torch.tensor([label for _, label in pairs]), network, 60, 0.003, "head")


def outputs(task: Task, weights: list[Tensor], rows: Tensor) -> Tensor:
    """(networks, rows, outputs)"""
    first, first_bias, last, last_bias = weights
    return task.network[1](rows @ first.mT + first_bias[:, None]) @ last.mT + last_bias[:, None]


def fitness(values: Tensor, labels: Tensor) -> Tensor:
    """Minus the squared error, or the margin, which ranks as the loss does and does not round to 0."""
    if labels.is_floating_point():
        return -((values[..., 0] - labels) ** 2)
    own = torch.eye(values.shape[-1], dtype=torch.bool)[labels]
    return (values * own).sum(-1) - values.masked_fill(own, -torch.inf).logsumexp(-1)


def trained(task: Task, kept: Tensor) -> list[Tensor]:
    """A network for each line of `kept`, all from the same start, by Adam on all their rows at once."""
    weights = [part.detach().expand(len(kept), *part.shape).clone() for part in task.network.parameters()]
    optimiser = torch.optim.Adam([part.requires_grad_() for part in weights], task.rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, task.steps)
    for _ in range(task.steps):
        optimiser.zero_grad()
        fits = fitness(outputs(task, weights, task.rows[:-QUERIES]), task.labels[:-QUERIES])
        losses = -fits if task.labels.is_floating_point() else nn.functional.softplus(-fits)
        (losses * kept / kept.sum(1, keepdim=True)).sum().backward()
        optimiser.step()
        schedule.step()
    return [part.detach() for part in weights]


def retrained(task: Task, kept: np.ndarray) -> np.ndarray:
    """(networks, queries)"""
    parts = (outputs(task, trained(task, some), task.rows[-QUERIES:]) for some in torch.tensor(kept).split(AT_ONCE))
    return fitness(torch.cat(list(parts)), task.labels[-QUERIES:]).numpy()


def figures(task: Task) -> Iterator[list[float]]:
    """For each run: the LDS, the right signs of single rows and of groups, and the wrong labels found."""
    count, is_regression = len(task.rows) - QUERIES, task.labels.is_floating_point()
    halves = np.random.default_rng(0).random((HALVES, count)).argsort() < count / 2
    on_halves, whole = retrained(task, halves), retrained(task, np.ones((1, count), bool))[0]
    alone = (whole - retrained(task, ~np.eye(count, dtype=bool))).T
    weights = [part[0] for part in trained(task, torch.ones(1, count))]
    network = deepcopy(task.network)
    network.load_state_dict(dict(zip(network.state_dict(), weights, strict=True)))
    kind = "regression" if is_regression else "classifier"
    model = nx.load_model(network, example=task.rows[:2], task=kind, dtype="float64")
    given = {"labels": task.labels[count:], "train_labels": task.labels[:count], "parameters": task.parameters}
    for options in RUNS.values():
        found = nx.example_importance(
            model, task.rows[count:], task.rows[:count], method="influence", top="all", **given, **options
        )
        scores = in_training_order(found)
        singles = np.take_along_axis(scores * alone > 0, found.examples[:, :5], axis=1)
        groups = [
            sign * (whole - retrained(task, (-sign * scores).argsort().argsort() >= GROUP).diagonal()) > 0
            for sign in (1, -1)
        ]
        planted = np.nan if is_regression else (found.examples[0, :6] < GROUP).sum()
        yield [spearman(halves @ scores.T, on_halves), singles.mean(), np.mean(groups), planted]


TASKS = {
    "Texts, 2 classes": lambda seed: texts(2, seed),
    "Texts, 3 classes": lambda seed: texts(3, seed),
    "Tumours": lambda seed: table(datasets.load_breast_cancer, seed),
    "Wines": lambda seed: table(datasets.load_wine, seed),
    "Digits": lambda seed: table(datasets.load_digits, seed),
    "Diabetes, a regression": lambda seed: table(datasets.load_diabetes, seed),
}

if __name__ == "__main__":
    torch.set_flush_denormal(True)
    print("| Rows | Options | LDS | Signs, one row | Signs, four rows | Wrong labels found |\n" + "|---" * 6 + "|")
    for name, make in TASKS.items():
        means = np.mean([list(figures(make(seed))) for seed in SEEDS], axis=0)
        for run, (lds, singles, groups, planted) in zip(RUNS, means, strict=True):
            print(f"| {name} | {run} | {lds:.2f} | {singles:.0%} | {groups:.0%} | {planted:.1f} |", flush=True)
