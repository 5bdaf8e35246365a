"""`--parameters`: the weights that may change, and the body before them that need run only once."""

from nexplain_cli.core.model import Model
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.errors import InputError, choose, option, quoted
from nexplain_cli.methods.examples.body import Body, body_until, representation_of
from nexplain_cli.methods.examples.loss.theta import Theta

MOST_WEIGHTS_OF_A_SMALL_MODEL = 1_000_000


def chosen_parameters(
    model: Model, network: Graph, given: str | None, layer: str | int | None, rebuilds: bool
) -> tuple[Theta, Body | None, dict[str, str | None]]:
    """θ and its settings. Where there is a body, θ's network is the head alone, which starts at the body's end."""
    is_large = model.schema.kind in ("text", "image") and network.weight_count > MOST_WEIGHTS_OF_A_SMALL_MODEL
    prefers_head = is_large or model.resize is not None
    default = "encoder" if rebuilds else "head" if prefers_head else "all"
    which = choose(option("parameters"), given or default, ["all", "encoder", "last", "head"])
    if rebuilds and (which == "head" or model.resize):
        what = "rows of varying length" if model.resize else option("parameters", "head")
        raise InputError(
            f"an autoencoder's loss cannot be taken with {what}. Use {option('method', 'knn')} or simplex."
        )
    if model.resize and which in ("all", "encoder"):
        raise InputError(
            f"{option('parameters')} {which} needs rows of one length, and this model's vary. Use "
            f"{option('parameters', 'head')}."
        )
    encoder, name = representation_of(model, layer)
    trained = _trained(network)
    layers = {
        "all": trained,
        "last": _trained(model.network)[-1:],
        "encoder": [ref for ref in trained if ref in encoder.order],
        "head": [ref for ref in trained if ref not in encoder.order],
    }
    chosen = {parameter for ref in layers[which] for parameter in network.layer(ref).parameters}
    if not chosen:
        other = "an earlier" if which == "head" else "a later"
        raise InputError(
            f"{option('parameters')} {which} selects no weights. Choose others, or {other} {option('layer')}."
        )
    body = None
    if which == "head" or (which == "last" and prefers_head and not rebuilds):
        body = body_until(model, layer) if which == "head" else Body(model, _before_last)
        network = _head_after(body, network)
    return Theta(network, chosen), body, {"parameters": which, "layer": name if which in ("encoder", "head") else None}


def _trained(network: Graph) -> list[Ref]:
    return [ref for ref in network.order if network.layer(ref).weight_views]


def _before_last(model: Model) -> tuple[Graph, str]:
    network = model.network
    ref = network.nodes[_trained(network)[-1]].inputs[0]
    return network.until(ref), network.nodes[ref].name


def _head_after(body: Body, network: Graph) -> Graph:
    head = network.between(body.network.output, network.output)
    if any(map(head.readers.__getitem__, head.aux_inputs)) or not set(head.parameters).isdisjoint(
        body.network.parameters
    ):
        raise InputError(
            f"the layers after {quoted(body.layer)} read values or share weights with those before it, so they are no "
            f"head. Use {option('parameters', 'head')} with another {option('layer')}, or {option('method', 'knn')}."
        )
    return Graph(head.nodes, {body.layer: head.source}, head.outputs)
