"""Scores of training rows within one process, beside Captum, Kronfluence, PyTorch and faiss.

    pip install --no-deps kronfluence==1.0.1  # It asks for torchvision, which it never uses.
    python -m benchmarks examples [WORD ...]

Words choose the jobs whose titles hold them. Pairs of figures are for float64 and float32.
"""

import copy
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import torch
from captum.influence import TracInCP
from kronfluence import Analyzer, ScoreArguments, Task, prepare_model
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import TensorDataset

import nexplain_cli as nx
from benchmarks.shared import mnist
from benchmarks.shared.races import DTYPES, Contest, race, within

QUERIES, TRAIN, DAMPING = slice(-100, None), slice(mnist.TRAINING_ROWS), 0.01


def by_loss(folder: Path, **options: Any) -> list[Any]:
    pixels, labels = (part.numpy() for part in mnist.load())
    models = [mnist.as_nexplain(mnist.classifier(), folder / "m.npz", "softmax", dtype) for dtype in DTYPES]
    options |= {"labels": labels[QUERIES], "train_labels": labels[TRAIN]}
    return [partial(nx.example_importance, model, pixels[QUERIES], pixels[TRAIN], **options) for model in models]


def their_scores_of(found: Any, scores: Tensor) -> np.ndarray:
    return np.take_along_axis(scores.numpy(), found.examples, axis=1)


def tracin(folder: Path) -> Contest:
    pixels, labels = mnist.load()

    def captum(batch: int) -> Tensor:
        return TracInCP(
            mnist.classifier(),
            TensorDataset(pixels[TRAIN], labels[TRAIN]),
            ["final"],
            checkpoints_load_func=lambda model, path: 1.0,
            loss_fn=nn.CrossEntropyLoss(reduction="sum"),
            batch_size=batch,
            sample_wise_grads_per_batch=True,
        ).influence((pixels[QUERIES], labels[QUERIES]))

    def agree(found: Any, scores: Tensor) -> str:
        largest = abs(scores).topk(found.scores.shape[1]).values
        within(1e-4)(abs(found.scores), largest)
        return within(1e-4)(found.scores, their_scores_of(found, scores))

    peers = {f"batches of {batch}": partial(captum, batch) for batch in (500, 64)}
    return Contest(by_loss(folder, method="tracin"), peers, agree)


class Classification(Task):
    def compute_train_loss(self, batch: Any, model: nn.Module, sample: bool = False) -> Tensor:
        logits = model(batch[0])
        labels = torch.multinomial(logits.detach().softmax(1), 1)[:, 0] if sample else batch[1]
        return cross_entropy(logits, labels, reduction="sum")

    def compute_measurement(self, batch: Any, model: nn.Module) -> Tensor:
        return self.compute_train_loss(batch, model)


def ekfac(folder: Path) -> Contest:
    pixels, labels = mnist.load()
    train, queries = (TensorDataset(pixels[part], labels[part]) for part in (TRAIN, QUERIES))

    def kronfluence(batch: int) -> Tensor:
        model = prepare_model(copy.deepcopy(mnist.classifier()), Classification())
        analyzer = Analyzer(
            "run", model, Classification(), True, logging.ERROR, disable_tqdm=True, output_dir=str(folder)
        )
        analyzer.fit_all_factors("factors", train, batch, overwrite_output_dir=True)
        settings = {"score_args": ScoreArguments(damping_factor=DAMPING), "overwrite_output_dir": True}
        analyzer.compute_pairwise_scores("scores", "factors", queries, train, 100, batch, **settings)
        return analyzer.load_pairwise_scores("scores")["all_modules"] / len(train)

    def agree(found: Any, scores: Tensor) -> str:
        """Kronfluence samples one label a row for its curvature, where nexplain sums over all."""
        correlation = np.corrcoef(found.scores.ravel(), their_scores_of(found, scores).ravel())[0, 1]
        assert correlation > 0.95, correlation
        return f"r = {correlation:.3f}"

    ours = by_loss(folder, method="influence", solver="ekfac", damping=DAMPING)
    peers = {f"batches of {batch}": partial(kronfluence, batch) for batch in (500, 64)}
    return Contest(ours, peers, agree)


def identity_models(folder: Path, width: int) -> list[nx.Model]:
    """So that only the search is timed, as for the peers."""
    (folder / "m.yaml").write_text(f"input_shape: [{width}]\nlayers: [{{type: flatten}}]")
    return [nx.load_model(folder / "m.yaml", dtype=dtype) for dtype in DTYPES]


def simplex(folder: Path) -> Contest:
    latent = mnist.dense_encoder()(mnist.load()[0])
    queries, train = latent[QUERIES], latent[TRAIN]

    def adam() -> Tensor:
        logits = torch.zeros(len(queries), len(train), requires_grad=True)
        optimiser = torch.optim.Adam([logits])
        for _ in range(1000):
            optimiser.zero_grad()
            (logits.softmax(1) @ train - queries).square().sum().backward()
            optimiser.step()
        return (logits.detach().softmax(1) @ train - queries).norm(dim=1) / queries.norm(dim=1)

    def agree(found: Any, errors: Tensor) -> str:
        assert (found.relative_errors <= errors.numpy() + 1e-6).all()
        return f"error {found.relative_errors.mean():.3f} against {errors.mean():.3f}"

    search = partial(nx.example_importance, data=queries.numpy(), train=train.numpy(), method="simplex")
    return Contest(
        [partial(search, model) for model in identity_models(folder, 16)], {"the authors' settings": adam}, agree
    )


def noise() -> list[np.ndarray]:
    """With no clusters, so that no row can be passed over."""
    return np.split(np.random.default_rng(0).standard_normal((201_000, 32), np.float32), [1000])


def representations() -> list[np.ndarray]:
    """A classifier's last hidden layer, on digits moved by up to three pixels. The queries are other digits."""
    (pixels, labels), network = mnist.load(), mnist.mlp(784, 64, 32, 10)
    shifts = [(down, right) for down in range(-3, 4) for right in range(-3, 4)]

    def moved(rows: Tensor, shift: tuple[int, int]) -> Tensor:
        return rows.view(-1, 28, 28).roll(shift, (1, 2)).flatten(1)

    def jitter(batch: Tensor) -> Tensor:
        return moved(batch, shifts[torch.randint(len(shifts), ())])

    body = mnist.fit(network, pixels[:4000], labels[:4000], epochs=30, corrupt=jitter)[:-1].requires_grad_(False)
    train = torch.cat([body(moved(pixels[:4000], shift)) for shift in [*shifts, (0, 4)]])
    return [body(pixels[4000:]).numpy(), train[torch.randperm(len(train))].numpy()]


def neighbours(points: Callable[[], list[np.ndarray]], folder: Path) -> Contest:
    queries, train = points()
    index = faiss.IndexFlatL2(32)
    index.add(train)

    def agree(found: Any, answer: tuple[np.ndarray, np.ndarray]) -> str:
        within(1e-5)(found.distances**2, answer[0])
        return f"{(found.examples == answer[1]).mean():.2%} same"

    ours = [partial(nx.example_importance, model, queries, train) for model in identity_models(folder, 32)]
    # The search is in single precision whatever the dtype, and that is twice as fast.
    return Contest(ours, {"search only": partial(index.search, queries, 5)}, agree)


JOBS = {
    "TracIn, 100 × 4,500 rows, 784-128-64-10; Captum TracInCP": tracin,
    "EK-FAC influence, the same; Kronfluence": ekfac,
    "SimplEx, 100 × 4,500 rows, 16 units; 1,000 Adam steps": simplex,
    "Exact neighbours, 1,000 × 200,000 digits, 32 units; faiss IndexFlatL2": partial(neighbours, representations),
    "Exact neighbours among Gaussian noise, the same": partial(neighbours, noise),
}


if __name__ == "__main__":
    race(JOBS)
