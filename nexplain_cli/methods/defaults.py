"""The method, target and baseline that apply where none is given. Every command and function asks here."""

import math
from collections.abc import Callable

from nexplain_cli.core.head import LANGUAGE_MODEL
from nexplain_cli.core.medium import TrainingMean
from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import InputError, counted, option, quoted
from nexplain_cli.methods.features.baselines import DELETE, Baselines
from nexplain_cli.methods.features.population import Population, standardised, stored_centre
from nexplain_cli.methods.features.positions import has_positions
from nexplain_cli.methods.targets import LABEL_FREE, at_positions
from nexplain_cli.options.commands import FeatureImportanceOptions

FEWEST_ROWS = 30  # that may stand for the training population
LARGEST_SHIFT = 0.25  # of a sample's mean from the scaler's, in standard deviations
STANDARD_ERRORS = 2  # that chance may add to that shift


def default_method(model: Model, options: FeatureImportanceOptions) -> str:
    is_by_deletion = options.layer is None and deletes(model, options)
    if model.is_black_box or options.interactions or is_by_deletion or model.task == LANGUAGE_MODEL:
        return "shapley"
    is_plain = options.samples is None and options.at is None
    is_of_a_unit = options.layer is not None and options.target is not None  # It may have just one cell.
    if is_plain and not is_of_a_unit and splits_by_cell(model):
        return "cam" if options.baseline is None else "deeplift"  # An integral would take hundreds of passes.
    return "integrated-gradients"


def deletes(model: Model, options: FeatureImportanceOptions) -> bool:
    """Returns whether a method that can delete absent parts does so. Otherwise they go to the baseline."""
    if not model.medium.deletes or options.at is not None:
        return False
    named = model.baseline if options.baseline is None else options.baseline
    if named is None and not model.is_black_box:
        if model.head.has_spans:
            return at_positions(model, options)
        # An output for each token has no place to go when tokens do.
        shape = model.network.layer(model.network.output).shape
        return max(shape, default=1) == math.prod(shape)
    return model.is_black_box or (isinstance(named, str) and named.lower() == DELETE)


def splits_by_cell(model: Model) -> bool:
    """Returns whether `cam` is the model's usual method, and can find its positions."""
    is_pooled = model.head.class_axis is None  # A segmenter's last maps would only repeat its output.
    return model.medium.prefers_cells and is_pooled and not model.is_black_box and has_positions(model)


def default_target(model: Model, method: str, for_reasons: bool = False) -> tuple[str, str | None]:
    """Returns the target, and what is subtracted from it."""
    head = model.head
    if model.task == LANGUAGE_MODEL:
        return "answer", None
    if model.task == "classifier":
        # A single logit is already a difference, and so is a probability, from the others'.
        has_rivals = not head.is_binary and not model.hides_logits
        if len(head.classes) > 2:
            return "predicted", "mean" if has_rivals else None
        is_own_class = for_reasons or method == "grad-cam"
        return "predicted" if is_own_class else head.classes[1], head.classes[0] if has_rivals else None
    is_unlabelled = model.task in ("encoder", "autoencoder") and not (head.output_names and not head.declared_task)
    splits_outputs = method == "contrib" and model.schema.numeric
    return LABEL_FREE if is_unlabelled and not splits_outputs else "all", None


def default_baseline(
    model: Model, is_label_free: bool, train: Population | None, rows: Population, notify: Callable[[str], None]
) -> Baselines:
    """Returns what stands for the training population. A word or a file that the model names comes before this."""
    if word := model.medium.default_baseline:
        return Baselines.named(word, model, rows)
    if model.is_black_box:
        return _background(model, train, rows)
    if is_label_free:
        return Baselines.named("zero", model, rows)
    if isinstance(stored := model.baseline, TrainingMean):
        return Baselines.at("train", f"the mean of {counted(stored.rows, 'training row')}", model, stored.inputs)
    if train is not None:
        return Baselines.mean_of(model, train)
    sized, first = rows.first_at_size(model)
    if (doubt := _why_no_sample(sized, rows)) is None:
        return Baselines.mean_of(model, rows)
    centre = stored_centre(sized, first)
    words = "the model's own centre" if centre.any() else "zero"
    notify(f"{doubt}, so they are compared with {words}. To compare with the training rows, give {option('train')}.")
    return Baselines.at("centre" if centre.any() else "zero", words, model, centre[rows.places(sized)])


def _background(model: Model, train: Population | None, rows: Population) -> Baselines:
    if isinstance(model.baseline, RowStore):
        return Baselines("train", counted(len(model.baseline), "training row"), model, model.baseline)
    if train is None and len(rows) < FEWEST_ROWS:
        raise InputError(
            f"{model.box_name} is compared with real rows, and {counted(len(rows), 'row')} cannot stand for the "
            f"training rows. Give some as {option('train')} or {option('baseline')}, or explain at least {FEWEST_ROWS}."
        )
    return Baselines.mean_of(model, train or rows)


def _why_no_sample(model: Model, rows: Population) -> str | None:
    """Says why these rows could not be a sample of the training rows, or returns None if they could."""
    if len(rows) < FEWEST_ROWS:
        return f"Fewer than {FEWEST_ROWS} rows cannot stand for the training rows"
    places, tally, schema = rows.places(model), rows.tally, model.schema
    columns = schema.input_columns[places]
    if (scaler := model.medium.scaler) is not None:
        shifts = abs((tally.mean - scaler.mean[places]) / scaler.scale[places]) * standardised(model)[places]
        if shifts.max() > LARGEST_SHIFT + STANDARD_ERRORS / math.sqrt(len(rows)):
            return f"These rows are unlike the training rows in {quoted(schema.columns[columns[shifts.argmax()]])}"
    for column, category in schema.categories.items():
        own = columns == column
        if len(category.levels) > 1 and own.any() and not tally.varies[own].any():
            return f"These rows have only one level of {quoted(schema.columns[column])}"
    return None
