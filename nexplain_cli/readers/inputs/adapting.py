"""A loaded model takes on the medium that a run's options and data ask for."""

from dataclasses import replace

from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, located, option
from nexplain_cli.options.inputs import RunOptions
from nexplain_cli.readers.inputs.images import with_image_options
from nexplain_cli.readers.inputs.partners import with_partner_options
from nexplain_cli.readers.inputs.texts import with_prompt_options, with_text_options
from nexplain_cli.readers.tables.frames import index_of


def with_input_options(model: Model, options: RunOptions) -> Model:
    """Returns the model that reads the run's rows. Each medium refuses its own options on a model of another kind."""
    if model.is_black_box and model.schema.kind == "table":
        from nexplain_cli.readers.models.live.black_box.tables import with_index

        model = with_index(model, index_of(options.input, is_one_row=True))
    for adapt in (with_partner_options, with_image_options, with_text_options, with_prompt_options):
        model = adapt(model, options)
    if options.set and not model.schema.numeric:
        kind = model.schema.kind
        raise InputError(
            f"{option('set')} changes a table's features, but the model reads {kind} data. Give the changed {kind}.",
            "set",
        )
    return _with_threshold(model, options.threshold).with_parts(options.parts)


def _with_threshold(model: Model, given: float | None) -> Model:
    """Returns the model with the given threshold in place of its own. Whichever applies is recorded with results."""
    if given is not None:
        with located(option("threshold"), "threshold"):
            (model := model.with_head(threshold=given)).head.check()
    if (threshold := model.head.threshold) == model.settings.get("threshold"):
        return model
    others = {key: value for key, value in model.settings.items() if key != "threshold"}
    return replace(model, settings=others if threshold is None else {**others, "threshold": threshold})
