"""Trains the network in captum_convolution/ and records Captum's answers. Needs torch, captum and scikit-learn."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from captum.attr import IntegratedGradients
from captum.influence import TracInCP
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset

folder = Path(__file__).parent / "captum_convolution"
torch.manual_seed(0)
digits = load_digits()
images, labels = torch.tensor(digits.images[:300, None] / 16), torch.tensor(digits.target[:300])
model = nn.Sequential(
    nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2),
    nn.ConvTranspose2d(4, 4, 3, stride=2, groups=2), nn.GELU(), nn.AvgPool2d(3), nn.Flatten(), nn.LayerNorm(36),
    nn.Linear(36, 10),
).double()  # fmt: skip
optimiser = torch.optim.Adam(model.parameters(), 0.02)
for _ in range(30):
    optimiser.zero_grad()
    nn.functional.cross_entropy(model(images), labels).backward()
    optimiser.step()
model.eval()
queries, train = slice(3), slice(3, 23)
integrated = IntegratedGradients(model).attribute(
    images[queries], target=3, n_steps=50_000, method="riemann_middle", internal_batch_size=3000
)
with tempfile.NamedTemporaryFile() as checkpoint:
    torch.save(model.state_dict(), checkpoint.name)
    tracin = TracInCP(
        model,
        TensorDataset(images[train], labels[train]),
        [checkpoint.name],
        checkpoints_load_func=lambda model, path: 1.0,
        loss_fn=nn.CrossEntropyLoss(reduction="none"),
    ).influence((images[queries], labels[queries]))
np.savez(folder / "weights.npz", **model.state_dict())
np.savez_compressed(
    folder / "answers.npz", images=images[:23], labels=labels[:23], integrated=integrated, tracin=tracin
)
