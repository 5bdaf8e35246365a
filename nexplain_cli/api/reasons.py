"""What `--reasons` adds to a run of `contrib` or `feature-importance`."""

from dataclasses import replace
from numbers import Integral

from nexplain_cli.api.context.context import Context
from nexplain_cli.core.results.attributions import Metadata
from nexplain_cli.errors import InputError, listed, quoted
from nexplain_cli.methods.explainer import Explainer


def with_reasons(context: Context, explainer: Explainer) -> Metadata:
    most, metadata, model = context.options["reasons"], explainer.metadata, explainer.model
    if isinstance(most, bool) or not isinstance(most, Integral) or int(most) < 1:
        raise InputError(f"--reasons takes a whole number above 0, not {most!r}.")
    if metadata.pooled:
        raise InputError(f"{metadata.method} scores no single row, so it has no --reasons. Choose another --method.")
    if metadata.quantity == "label-free" and model.task != "encoder":
        context.notify("these reasons raise the size of the representation, not an output. Name one with --target.")
    elif model.head.is_binary and metadata.settings["target"] == "predicted":
        against, positive = model.head.classes
        naming = "" if len(model.outputs) == 2 else "name both classes under 'outputs' in the model file, and "
        context.notify(
            f"with a single logit, every row's reasons are for {quoted(positive)}, whatever is predicted. "
            f"For those for {quoted(against)}, {naming}give that class as --target."
        )
    layout = metadata.layout
    wording = {} if metadata.has_parts else layout.wording
    has_classes = model.task == "classifier" and not model.head.is_binary
    if wording and has_classes and metadata.settings["target"] in ("predicted", "all"):
        context.notify(
            "the model file's 'wording' suits one class, but these reasons are for several. Name it with --target."
        )
    if wording and (others := [name for name in layout.reported if name not in wording]):
        context.notify(f"the model file has no 'wording' for {listed(others, 5)}, so as reasons they have no text.")
    return replace(metadata, settings={**metadata.settings, "reasons": int(most)})
