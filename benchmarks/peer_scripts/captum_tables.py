"""What a user would write in place of each command: captum_tables.py JOB WEIGHTS INPUT OUTPUT [TRAIN]."""

import sys

import numpy as np
import pandas as pd
import torch
from captum.attr import InputXGradient, IntegratedGradients
from torch import nn

job, weights, source, destination, *rest = sys.argv[1:]
state = {key: torch.from_numpy(array) for key, array in np.load(weights).items()}
shapes = [array.shape for key, array in state.items() if key.endswith("weight")]
model = nn.Sequential(*[layer for units, inputs in shapes for layer in (nn.Linear(inputs, units), nn.ReLU())][:-1])
model.load_state_dict(state)
model.requires_grad_(job == "tracin")


def tensors(table: pd.DataFrame) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.tensor(table.iloc[:, :-1].to_numpy(np.float32)), torch.tensor(table.digit.to_numpy())


table = pd.read_csv(source)
if job == "tracin":
    from captum.influence import TracInCP

    train = torch.utils.data.TensorDataset(*tensors(pd.read_csv(rest[0])))
    loss = nn.CrossEntropyLoss(reduction="sum")
    method = TracInCP(
        model, train, ["final"], lambda *_: 1.0, loss_fn=loss, batch_size=64, sample_wise_grads_per_batch=True
    )
    scores, examples = method.influence(tensors(table)).topk(5)
    result = pd.DataFrame({"example": examples.ravel(), "score": scores.ravel()})
else:
    rows = torch.tensor(table.to_numpy(np.float32), requires_grad=True)
    if job == "contrib":
        parts = [InputXGradient(model).attribute(part) for part in rows.split(1024)]
    else:
        method = IntegratedGradients(lambda points, fixed: (model(points) * fixed).sum(axis=1))
        parts = [method.attribute(part, additional_forward_args=model(part).detach()) for part in rows.split(100)]
    result = pd.DataFrame(torch.cat(parts).detach().numpy(), columns=table.columns)
result.to_csv(destination, index=False)
