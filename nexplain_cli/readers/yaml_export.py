"""Any model as the long form of the model file, and its arrays."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from nexplain_cli.core.description import describe_categories, describe_groups
from nexplain_cli.core.model import Model
from nexplain_cli.engine.activations import Activation
from nexplain_cli.engine.layer import Array
from nexplain_cli.engine.network import Network, Stage
from nexplain_cli.readers.yaml_layers import INPUT, MATRICES, VECTORS
from nexplain_cli.readers.yaml_model import FORMAT


def export_model(model: Model, arrays_path: Path) -> tuple[bytes, dict[str, Array]]:
    """The YAML text, for a file beside `arrays_path`, and the arrays that it names."""
    arrays: dict[str, Array] = {}
    layers = [_layer(model.network, stage, f"layer{n}", arrays) for n, stage in enumerate(model.network.stages)]
    scalers = {"scaler": model.scaler, "output_scaler": model.output_scaler}
    for key, scaler in scalers.items():
        arrays |= {f"{key}.{part}": values for part, values in scaler._asdict().items()} if scaler else {}
    baseline = model.baseline
    content = {
        "format": FORMAT,
        "task": model.declared_task,
        "input_shape": list(model.layout.shape or model.network.input_shape),
        "features": list(model.features) if model.layout.named else None,
        "categories": describe_categories(model.layout),
        "groups": describe_groups(model.layout),
        "outputs": list(model.output_names or ()),
        **{key: scaler and {part: f"{key}.{part}" for part in scaler._fields} for key, scaler in scalers.items()},
        "representation": model.representation and model.stage(model.representation).name,
        "baseline": _relative(baseline, arrays_path.parent) if isinstance(baseline, Path) else baseline,
        "arrays": arrays_path.name,
        "layers": layers,
    }
    given = {key: value for key, value in content.items() if value}
    return yaml.safe_dump(given, sort_keys=False, default_flow_style=None, width=120, encoding="utf-8"), arrays


def _relative(path: Path, folder: Path) -> str:
    # A file named `zero` or `mean` must not turn into the word.
    return Path(os.path.relpath(path, folder)).as_posix() if path.suffix else str(path.resolve())


def _layer(network: Network, stage: Stage, prefix: str, arrays: dict[str, Array]) -> dict[str, Any]:
    first, last = network.node(stage.first), network.node(stage.last)
    layer: dict[str, Any] = {"name": stage.name, "type": first.recipe.type if first.recipe else "activation"}
    if first.inputs != (stage.first - 1,):
        layer["inputs"] = [network.node(source).name if source else INPUT for source in first.inputs]
    for key, value in first.recipe.options.items() if first.recipe else ():
        if key in MATRICES or key in VECTORS:
            layer[key] = f"{prefix}.{key}"
            arrays[layer[key]] = np.asarray(value)
        else:
            layer[key] = np.asarray(value).tolist()
    if isinstance(last.layer, Activation):
        layer["activation"] = last.layer.kind
    return layer
