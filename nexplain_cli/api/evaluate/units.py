"""`evaluate --units`: what is explained, and the mean maps that its picture shows."""

from collections.abc import Mapping
from typing import Any

from nexplain_cli import limits
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.errors import InputError, counted, option, quoted
from nexplain_cli.media.image import grid_of
from nexplain_cli.methods.features.targets import representation_network
from nexplain_cli.render.pixels import as_image

MOST_MAPS = 12


def every_unit(model: Model, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that explain each unit of the representation."""
    for key in ("train", "compare", "target", "versus", "space"):
        if given[key] is not None:
            raise InputError(
                f"{option(key)} does not go with {option('units')}, which explains every unit of {option('layer')}. "
                "Leave one out."
            )
    network, layer = representation_network(model, given["layer"])
    is_output = layer == model.network.stages[-1].name
    count = len(model.outputs) if is_output else network.output_size
    if not 2 <= count <= limits.CORRELATED_UNITS:
        raise InputError(
            f"{option('units')} compares from 2 to {limits.CORRELATED_UNITS:,} units, and layer {quoted(layer)} has "
            f"{counted(count, 'unit')}. Choose another {option('layer')}."
        )
    return {"layer": layer, "target": "all", "space": "probability" if is_output and model.head.has_logits else None}


def mean_maps(totals: Totals) -> dict[str, Any]:
    """Of the first units: a grid each for an image, and otherwise a line over `features`. Texts have no common map."""
    sizes, schema, has_parts = totals.mean_sizes()[:MOST_MAPS], totals.metadata.schema, totals.metadata.has_parts
    if schema.kind == "text":
        return {}
    if has_parts and totals.metadata.settings["parts"] in ("patch", "pixel"):
        return {"maps": sizes.reshape(-1, *grid_of(totals.names)).tolist()}
    if schema.image and not has_parts and sizes.shape[1] == schema.width:
        return {"maps": [as_image(each, schema).sum(axis=2).tolist() for each in sizes]}
    return {"maps": sizes.tolist(), "features": list(totals.names)}
