"""The output of `inspect` for the terminal."""

from collections.abc import Mapping
from typing import Any

from nexplain_cli.errors import counted, listed
from nexplain_cli.render.tables.page import Page, Screen


def model_table(model: Mapping[str, Any], screen: Screen) -> bytes:
    page = Page(screen)
    layers = model["layers"]
    page.heading(
        f"Model: {model['task']}, {counted(len(layers), 'layer')}, {counted(model['parameters'], 'parameter')}", {}
    )
    page.line(f"Features ({len(model['features']):,}): {listed(model['features'], 16)}")
    if len(model["input_shape"]) > 1:
        page.line(f"Input shape: {_shape(model['input_shape'])}")
    for name, category in list(model["categories"].items())[:16]:
        dropped = "" if category["drop"] is None else f" ({category['drop']} is dropped)"
        page.line(f"Levels of {name}: {listed(category['levels'], 8)}{dropped}")
    for name, members in list(model["groups"].items())[:16]:
        page.line(f"Group {name}: {listed(members, 8)}")
    page.line(f"Outputs ({len(model['outputs']):,}): {listed(model['outputs'], 16)}")
    page.line("Scaler: " + ("(x - mean) / scale" if model["scaler"] else "none, so rows go in as they are"))
    if model["output_scaler"]:
        page.line("Output scaler: y * scale + mean")
    for key in ("representation", "baseline"):
        if model[key]:
            page.line(f"{key.capitalize()}: {model[key]}")
    previous = ["input", *(layer["name"] for layer in layers)]
    branches = any(layer["inputs"] != [before] for layer, before in zip(layers, previous, strict=False))
    body = [
        [
            str(layer["index"]),
            layer["name"],
            layer["type"],
            *[", ".join(layer["inputs"])][:branches],
            _shape(layer["shape"]),
            page.name(layer["activation"], 15),
            f"{layer['parameters']:,}",
        ]
        for layer in layers
    ]
    page.line()
    headers = ["", "layer", "type", *["reads"][:branches], "shape", "activation", "parameters"]
    page.table(headers, [body], "rlb" + "l" * branches + "rbr")
    if model["task"] == "encoder":
        page.line("If these outputs are a classifier's logits, pass --task classifier.", "dim")
    for assumption in model["assumptions"]:
        page.line(f"Assumed: {assumption}", "yellow")
    return page.finish()


def _shape(shape: list[int]) -> str:
    return "x".join(map(str, shape))
