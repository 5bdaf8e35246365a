"""A fitted preprocessor and the network that it feeds, as one model over the raw columns."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.errors import InputError, counted, option, warn_caller
from nexplain_cli.media.table import TableMedium
from nexplain_cli.readers.models.imported import imported_model
from nexplain_cli.readers.models.leading_norms import with_norm_as_layer
from nexplain_cli.readers.models.live.agreement import require_agreement
from nexplain_cli.readers.models.live.black_box.call import Task
from nexplain_cli.readers.models.live.example import Example, RowsRefusedError, UsageError
from nexplain_cli.readers.models.live.sklearn.classes import is_fitted
from nexplain_cli.readers.models.live.sklearn.reader import compared, converted
from nexplain_cli.readers.models.pipelines.schema import with_pipeline_inputs
from nexplain_cli.readers.tables.frames import as_array

MAY_BE_A_LOGIT = "The network ends in one bare output, which is taken for a regression's unless {} says it is a logit."


def require_fitted(preprocessor: Any) -> None:
    if not is_fitted(preprocessor):
        raise UsageError("the preprocessor has not been fitted. Give the one that the network was trained with.")


def as_pipeline(preprocessor: Any, estimator: Any) -> Any:
    with suppress(AttributeError):  # Either may not know its width, and the first rows then show a misfit.
        if (width := len(preprocessor.get_feature_names_out())) != estimator.n_features_in_:
            raise _misfit(width, f"takes {estimator.n_features_in_:,}")
    return import_module("sklearn.pipeline").make_pipeline(preprocessor, estimator)


def chained(preprocessor: Any, network: Callable[[Array], Any]) -> Callable[[Any], Any]:
    """Returns the two as a function of raw rows."""
    return lambda rows: network(as_array(preprocessor.transform(rows)))


def with_doubt(model: Model) -> Model:
    """Warns that the model may be a classifier. Only its loss knew, and that is not part of a network."""
    warn_caller(notice := MAY_BE_A_LOGIT.format(option("task", "classifier")))
    return replace(model, assumptions=(*model.assumptions, notice))


def from_pair(preprocessor: Any, read_network: Callable[[Example], Model], example: Example, task: Task) -> Model:
    """Compares each part with its live object, and then the whole with the network on the preprocessor's outputs."""
    conversion = converted(preprocessor)
    values, encoded = compared(preprocessor, conversion, example)
    width = encoded.shape[1]
    try:
        network = read_network(Example((encoded,))).in_dtype("float64")
    except RowsRefusedError as error:
        remedy = "" if example.in_memory else f" The rows were made up, so try real ones as {option('example')} too."
        raise _misfit(width, f"does not run on them as one tensor ({error.cause})", remedy) from None
    if network.is_black_box:
        raise UsageError("the model has no layers to join it to. Give trees as an estimator, such as LGBMClassifier.")
    if len(network.arguments) > 1:
        raise UsageError("the network takes several inputs. Wrap it in one that takes the preprocessor's one table.")
    if network.schema.kind != "table" or network.schema.categories or network.schema.fills:
        raise InputError("the network prepares raw inputs itself.")
    if len(network.features) != width:
        raise _misfit(width, f"takes {len(network.features):,}")
    join = _beside if (task or network.task) == "autoencoder" else _joined
    model = _with_heads_of(network, join(conversion.graph, network))
    model = with_pipeline_inputs(model, conversion.model.schema, conversion.min_max)
    rows = Rows(np.arange(len(encoded)), encoded.astype(float))
    outputs = [network.run(head.output_network, rows, keep=()).output for head in network.predicted_heads]
    require_agreement(model, values, outputs, 4)
    return replace(model, assumptions=(*conversion.model.assumptions, *network.assumptions))


def _misfit(width: int, fault: str, remedy: str = "") -> UsageError:
    return UsageError(
        f"the preprocessor gives {counted(width, 'column')}, and the network {fault}. "
        f"Give the preprocessor that it was trained with.{remedy}"
    )


def _joined(preprocessing: Graph, network: Model) -> Model:
    """Returns the two as one graph, which is then divided as any other, so an embedding belongs to its column."""
    builder = GraphBuilder.of(preprocessing)
    return imported_model(builder, _inlined(builder, preprocessing.output, network), columns=True)


def _beside(preprocessing: Graph, network: Model) -> Model:
    """Returns the two divided where they meet, since an autoencoder's error compares its outputs with that value."""
    builder = GraphBuilder((preprocessing.output_size,))
    graph = builder.build(_inlined(builder, 0, network))
    builder = GraphBuilder(preprocessing.input_shape)
    output = builder.inline(preprocessing, {preprocessing.source: 0}).popitem()[1]
    steps = builder.build({next(iter(graph.inputs)): output or builder.activation_alone("identity", 0)})
    return Model.of(graph, TableMedium.through(steps, graph))


def _inlined(builder: GraphBuilder, source: Ref, network: Model) -> dict[str, Ref]:
    """Adds the network with its own preprocessing and scaler, and returns the value of each head."""
    network = with_norm_as_layer(network) if network.medium.scaler_is_norm else network
    medium, graph, inputs = network.medium, network.written, [source]
    if (steps := medium.preprocessing) is not None:
        # Their names were numbered apart from the layers', and would clash.
        steps = replace(steps, nodes=tuple(replace(node, name="") for node in steps.nodes))
        inputs = list(builder.inline(steps, {steps.source: builder.reshaped(source, steps.input_shape)}).values())
    if medium.scaler is not None:
        (mean, scale), flat = medium.scaler, builder.reshaped(inputs[0], (graph.input_size,))
        inputs[0] = builder.add("rescale", [flat], factor=1 / scale, offset=-mean / scale)
    inputs[0] = builder.reshaped(inputs[0], graph.input_shape)
    return builder.inline(graph, dict(zip(graph.inputs.values(), inputs, strict=True)))


def _with_heads_of(network: Model, model: Model) -> Model:
    """Returns the model with all that the network says of its outputs."""
    made = {head.name: head for head in model.heads}
    heads = (
        replace(head, network=made[head.name].network, scaler=head.scaler or made[head.name].scaler)
        for head in network.heads
    )
    model = replace(model, heads=tuple(heads))
    # A task is guessed from the width of the inputs too, which has changed.
    return model if model.task == network.task else model.with_head(declared_task=network.task)
