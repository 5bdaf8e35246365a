"""Exports tiny seeded models to exports/onnx_fresh_*, each with its framework's predictions.

Needs torch, onnx, onnxscript, pandas, scikit-learn and skl2onnx. Arguments, if any, choose the models by name.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import skl2onnx
import sklearn
import torch
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, OneHotEncoder, RobustScaler, StandardScaler
from torch import nn
from torch.nn import functional

EXPORTS = Path(__file__).parent / "exports"
ROWS = 4


class Spelled(nn.Module):
    """Everything here is written as primitive operators at some opset."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.up = nn.Linear(3, 4), nn.LayerNorm(4), nn.Linear(4, 5)
        self.down, self.head = nn.Linear(5, 4), nn.Linear(8, 3)

    def forward(self, x):
        x = functional.silu(self.embed(x))
        x = x + functional.gelu(self.down(functional.gelu(self.up(self.norm(x)))), approximate="tanh")
        return self.head(x.view(x.size(0), -1)).softmax(dim=1)


class Excited(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(2, 4, 3, padding=(2, 1), dilation=(2, 1), groups=2, bias=False)
        self.norm, self.gate, self.head = nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1), nn.Linear(8, 2)

    def forward(self, x):
        x = self.norm(functional.relu6(self.stem((x - 0.5) / 0.25)))
        x = x * self.gate(functional.adaptive_avg_pool2d(x, 1)).sigmoid()
        x = functional.max_pool2d(x, 2, ceil_mode=True)
        x = functional.avg_pool2d(x, 3, stride=1, padding=1)
        return self.head(torch.cat([x.mean((2, 3)), x.amax((2, 3))], dim=1)).log_softmax(dim=-1)


class Signal(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.slope, self.head = nn.Conv1d(2, 4, 3, stride=2), nn.PReLU(), nn.Linear(6, 1)

    def forward(self, x):
        value, gate = self.slope(self.conv(functional.pad(x.transpose(1, 2), (2, 1)))).chunk(2, dim=1)
        x = value * functional.softplus(gate)
        return self.head(torch.cat([x[:, :, 0], -x[:, :, 1::2].flatten(1)], dim=1)).squeeze(-1)


def decoder():
    return nn.Sequential(
        *(nn.Flatten(), nn.Linear(16, 2), nn.SELU(), nn.Dropout(), nn.Unflatten(1, (2, 1, 1))),
        *(nn.ConvTranspose2d(2, 2, 3, stride=2, padding=1, output_padding=1), nn.BatchNorm2d(2), nn.ELU(0.5)),
        *(nn.Upsample(scale_factor=2), nn.Conv2d(2, 1, 2, padding="same"), nn.Sigmoid()),
    )


# Each model's maker, the shape of a row, and its exports as (exporter, opset, fixed batch size or None).
TORCH = {
    "spelled": (
        Spelled,
        (2, 3),
        [("legacy", 11, None), ("legacy", 13, 3), ("legacy", 17, 1), ("dynamo", 18, None), ("dynamo", 20, 1)],
    ),
    "excited": (Excited, (2, 5, 5), [("legacy", 11, None), ("legacy", 20, 1), ("dynamo", 20, None)]),
    "signal": (Signal, (7, 2), [("legacy", 11, 1), ("legacy", 17, None), ("dynamo", 20, None)]),
    "decoder": (decoder, (1, 4, 4), [("legacy", 13, None), ("dynamo", 20, 2)]),
}
# Each model, its targets from three scores, its input type and its options.
SKLEARN = {
    "logistic_binary": (
        make_pipeline(RobustScaler(), LogisticRegression()),
        lambda s: np.where(s[:, 0] > 0, "yes", "no"),
        np.float32,
        {},
    ),
    "logistic_double": (
        make_pipeline(StandardScaler(), LogisticRegression()),
        lambda s: s.argmax(axis=1),
        np.float64,
        {},
    ),
    "logistic_binary_double": (LogisticRegression(), lambda s: (s[:, 0] > 0).astype(int), np.float64, {}),
    "mlp_no_zipmap": (
        make_pipeline(MaxAbsScaler(), MLPClassifier((4,), "logistic", random_state=0)),
        lambda s: np.array(["a", "b", "c"])[s.argmax(axis=1)],
        np.float32,
        {"options": {"zipmap": False}, "target_opset": 11},
    ),
    "mlp_regressor": (
        make_pipeline(StandardScaler(), MLPRegressor(hidden_layer_sizes=(4,), random_state=0)),
        lambda s: s[:, :2],
        np.float64,
        {"target_opset": 13},
    ),
    "ridge": (make_pipeline(StandardScaler(), Ridge()), lambda s: s[:, :2], np.float32, {}),
}
# Each pipeline's preprocessing, the columns that it is given, and the type of their floats.
FRAMES = {
    "scaled": (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "net income", "debt"], np.float32),
    "encoded": (
        make_column_transformer(
            (OneHotEncoder(drop="first"), ["region"]),
            (make_pipeline(SimpleImputer(), StandardScaler()), ["debt", "age"]),
            (OneHotEncoder(drop="if_binary"), ["plan"]),
            (OneHotEncoder(handle_unknown="ignore"), ["rooms"]),
            ("passthrough", ["owner"]),
        ),
        ["age", "net income", "debt", "region", "plan", "rooms", "owner"],
        np.float32,
    ),
    "double": (
        make_column_transformer(
            (MinMaxScaler(), ["debt"]),
            (OneHotEncoder(drop="if_binary"), ["region", "plan"]),
            (StandardScaler(), ["age"]),
            remainder="passthrough",
        ),
        ["age", "debt", "region", "plan", "rooms"],
        np.float64,
    ),
}


def write(name, model, made_with, rows, expected, columns=None):
    folder = EXPORTS / f"onnx_fresh_{name}"
    folder.mkdir(exist_ok=True)
    graph = model.graph
    del graph.value_info[:]
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("doc_string")  # these hold stack traces, with paths
        part.ClearField("metadata_props")
    onnx.save(model, folder / "model.onnx")
    about = {"model": "model.onnx", "made_with": made_with, "data": "random", "activation": None, "note": ""}
    (folder / "case.json").write_text(json.dumps(about, indent=2) + "\n")
    for file, table, prefix, names in (("input", rows, "x", None), ("expected", expected, "y", columns)):
        if isinstance(table, pd.DataFrame):
            table.to_csv(folder / f"{file}.csv", index=False)
            continue
        table = np.reshape(table, (ROWS, -1))
        header = ",".join(names or (f"{prefix}{n + 1}" for n in range(table.shape[1])))
        np.savetxt(folder / f"{file}.csv", table, "%.9g", ",", header=header, comments="")


def export_torch(name, make, shape, exports):
    torch.manual_seed(0)
    model = make().eval()
    for key, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(*((0.5, 1.5) if key.endswith("running_var") else (-0.8, 0.8)))
    rows = np.random.default_rng(0).normal(size=(ROWS, *shape)).round(2)
    x = torch.tensor(rows, dtype=torch.float32)
    for exporter, opset, batch in exports:
        options = {"dynamo": exporter == "dynamo", "opset_version": opset, "input_names": ["x"]}
        if batch is None and exporter == "dynamo":
            options["dynamic_shapes"] = ({0: "batch"},)
        elif batch is None:
            options |= {"dynamic_axes": {"x": {0: "batch"}}, "keep_initializers_as_inputs": opset == 13}
        case = f"{name}_{exporter}{opset}"
        path = EXPORTS / f"onnx_fresh_{case}" / "model.onnx"
        path.parent.mkdir(exist_ok=True)
        torch.onnx.export(model, (x[: batch or 2],), path, external_data=False, verbose=False, **options)
        made_with = f"torch {torch.__version__}: torch.onnx.export with {options}, batch of {batch or 2}"
        write(case, onnx.load(path), made_with, rows, model(x).detach().numpy())


def export_sklearn(name, model, targets, dtype, options):
    random = np.random.default_rng(0)
    rows = (random.normal(size=(60, 4)) * [1, 2, 5, 0.5] + 1).round(2)
    model.fit(rows, targets((rows - 1) @ random.normal(size=(4, 3)) / 4))
    exported = skl2onnx.to_onnx(model, rows[:1].astype(dtype), name="model", **options)
    made_with = f"scikit-learn {sklearn.__version__}, skl2onnx {skl2onnx.__version__}: {dtype.__name__}, {options}"
    columns = [f"prob_{label}" for label in getattr(model, "classes_", [])]
    expected = (model.predict_proba if columns else model.predict)(rows[:ROWS])
    write(f"sklearn_{name}", exported, made_with, rows[:ROWS], expected, columns)


def export_frame(name, preprocessing, columns, dtype):
    random = np.random.default_rng(0)
    numbers = (random.normal(size=(60, 3)) * [12, 900, 3] + [45, 3000, 8]).round(2).astype(dtype)
    frame = pd.DataFrame(numbers, columns=["age", "net income", "debt"]).assign(
        region=random.choice(["north", "south", "east"], 60),
        plan=random.choice(["basic", "plus"], 60),
        rooms=random.choice([1, 2, 10], 60),
        owner=random.random(60) > 0.5,
    )
    targets = np.where(frame["age"] / 5 + 2 * (frame["region"] == "south") > frame["debt"], "good", "bad")
    model = make_pipeline(preprocessing, MLPClassifier((4,), "tanh", random_state=0)).fit(frame[columns], targets)
    made_with = f"scikit-learn {sklearn.__version__}, skl2onnx {skl2onnx.__version__}: {dtype.__name__}"
    rows, expected = frame[columns][:ROWS], model.predict_proba(frame[columns][:ROWS])
    forms = {"frame": rows, "array": rows.to_numpy()} if name == "scaled" else {"frame": rows}
    for form, example in forms.items():
        exported = skl2onnx.to_onnx(model, example[:1], name="model")
        table = rows.astype({"owner": int}) if "owner" in columns else rows
        write(f"sklearn_{form}_{name}", exported, f"{made_with}, {form}", table, expected, ["prob_bad", "prob_good"])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for export, models in ((export_sklearn, SKLEARN), (export_frame, FRAMES), (export_torch, TORCH)):
        for name, recipe in models.items():
            if name in sys.argv[1:] or not sys.argv[1:]:
                export(name, *recipe)
