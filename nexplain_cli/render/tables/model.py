"""The output of `inspect` for the terminal."""

from collections.abc import Mapping
from typing import Any

from nexplain_cli.errors import counted, listed, option
from nexplain_cli.render.question import decision_rule
from nexplain_cli.render.tables.decisions import constraints_in_words
from nexplain_cli.render.tables.page import Column, Page, Screen
from nexplain_cli.render.text import number

PLUMBING = {"identity", "activation", "constant", "slice", "take", "reshape", "flatten", "permute", "concatenate"}


def model_table(model: Mapping[str, Any], screen: Screen) -> bytes:
    page = Page(screen)
    layers = model["layers"]
    size = f"{counted(len(layers), 'layer')}, {counted(model['parameters'], 'parameter')}"
    page.heading(f"Model: {model['task']}, {counted(model['trees'], 'tree') if 'trees' in model else size}", {})
    if text := model.get("text"):
        page.line(f"Input: text, of up to {text['max_tokens']:,} tokens")
        if "chat" in text:
            own = f"{'a' if text['chat'] else 'no'} chat template"
        else:
            own = f"masks with {text['mask_token']}, pads with {text['pad_token']}"
        page.line(f"Tokenizer: {text['tokenizer']}, with {text['vocabulary']:,} tokens; {own}")
    elif "image" in model:
        _show_image(page, model["image"])
    else:
        page.line(f"Features ({len(model['features']):,}): {listed(model['features'], 16)}")
    if "variables" in model:
        length = counted(model["steps"], "step") if model["steps"] else "any number of steps"
        page.line(f"Series: {length} of {listed(model['variables'], 16)}")
    if len(model["input_shape"]) > 1 and not text:
        page.line(f"Input shape: {_shape(model['input_shape'])}")
    for name, category in list(model["categories"].items())[:16]:
        page.line(f"Levels of {name}: {listed(category['levels'], 8)}{_about_levels(category)}")
    if model["held"]:
        page.line(f"Held, with no score: {listed(model['held'], 16)}")
    if model["gaps_allowed"]:
        fills = {name: f"{name} as {_value(value)}" for name, value in model["fill"].items()}
        gaps = (fills.get(name, name) for name in model["gaps_allowed"])
        page.line(f"Gaps are {'filled' if len(fills) == len(model['gaps_allowed']) else 'allowed'}: {listed(gaps, 16)}")
    for name, members in list(model["groups"].items())[:16]:
        page.line(f"Group {name}: {listed(members, 8)}")
    page.line(f"Outputs ({len(model['outputs']):,}): {listed(model['outputs'], 16)}")
    if model["threshold"] is not None:
        page.line(f"Threshold: {decision_rule(model['threshold'], model['task'], model['heads'][0]['outputs'])}")
    for head in model["heads"][:16] if len(model["heads"]) > 1 else ():
        task = head["task"] + (f" with the threshold {head['threshold']:g}" if "threshold" in head else "")
        page.line(f"Head {head['name']}: {task}, from layer {head['layer']}: {listed(head['outputs'], 8)}")
    unscaled = "none" if model["preprocessing"] else "none, so rows go in as they are"
    if not text and (model["scaler"] or "image" not in model):
        page.line("Scaler: " + ("(x - mean) / scale" if model["scaler"] else unscaled))
    if model["output_scaler"]:
        page.line("Output scaler: y * scale + mean")
    for key in ("representation", "baseline"):
        if model[key]:
            page.line(f"{key.capitalize()}: {model[key]}")
    if model["recourse"]:
        page.line(f"Recourse: {constraints_in_words(model['recourse'])}")
    kinds = dict.fromkeys(step[key] for step in model["preprocessing"] for key in ("type", "activation"))
    if "trees" not in model:
        if steps := [kind for kind in kinds if kind not in PLUMBING]:
            page.line(f"Preprocessing, after which scores start: {listed(steps, 16)}")
        _layer_table(page, layers)
    if model["task"] == "encoder":
        page.line(f"If these outputs are a classifier's logits, pass {option('task', 'classifier')}.", "dim")
    for assumption in model["assumptions"]:
        page.line(f"Note: {assumption}", "yellow")
    return page.finish()


def _show_image(page: Page, image: Mapping[str, Any]) -> None:
    size, resize = image["size"], image.get("resize", image["size"])
    resized = f"a shorter side of {resize}" if isinstance(resize, int) else _shape(resize)
    resized = "at their own size" if resize == "none" else f"resized to {resized} ({image['filter']})"
    cropped = "" if resize == size else f", then the central {_shape(size)}"
    page.line(f"Input: images, {resized}{cropped}{', with blue first' * ('channels' in image)}")
    mean, scale = (", ".join(map(number, image[key])) for key in ("mean", "scale"))
    values = "as stored" if max(image["mean"] + image["scale"]) > 1 else "from 0 to 1"
    page.line(f"Pixels: {values}, less the mean {mean}, over the scale {scale}")


def _layer_table(page: Page, layers: list[dict[str, Any]]) -> None:
    previous = ["input", *(layer["name"] for layer in layers)]
    branches = any(layer["inputs"] != [before] for layer, before in zip(layers, previous, strict=False))
    page.line()
    page.columns(
        Column("", [str(layer["index"]) for layer in layers]),
        Column("layer", [layer["name"] for layer in layers], "l"),
        Column("type", [layer["type"] for layer in layers], "b"),
        Column("reads", [", ".join(layer["inputs"]) for layer in layers], "l") if branches else None,
        Column("shape", [_shape(layer["shape"]) for layer in layers]),
        Column("activation", [page.name(layer["activation"], 15) for layer in layers], "b"),
        Column("parameters", [f"{layer['parameters']:,}" for layer in layers]),
    )


def _about_levels(category: Mapping[str, Any]) -> str:
    notes = [] if category["drop"] is None else [f"{category['drop']} is dropped"]
    notes += ["taken as an index"] if "encoding" in category else []
    notes += [f"others as {_value(category['unseen'])}"] if "unseen" in category else []
    return f" ({'; '.join(notes)})" if notes else ""


def _value(value: float | str | Mapping[str, int]) -> str:
    if isinstance(value, Mapping):
        return f"index {value['index']}"
    return "all zeros" if value == "ignore" else value if isinstance(value, str) else number(value)


def _shape(shape: list[int | None]) -> str:
    return "x".join(str(size or "(steps)") for size in shape)
