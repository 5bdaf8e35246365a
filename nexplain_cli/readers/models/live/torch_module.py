"""A PyTorch module, by way of its own ONNX exporter. Only a copy of it is ever run."""

import copy
import inspect
import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.jit import TracerWarning  # type: ignore[attr-defined]

from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, import_extra, listed, option, quoted, warn_caller
from nexplain_cli.media.photographs import is_deep, is_picture
from nexplain_cli.readers.models.live.agreement import require_agreement, rows_compared
from nexplain_cli.readers.models.live.example import (
    Example,
    RowsRefusedError,
    UsageError,
    cause_of,
    columns_of,
    foreign_code,
    spread,
)
from nexplain_cli.readers.models.live.scratch import scratch_folder
from nexplain_cli.readers.models.onnx.operators.folding import NOTICE
from nexplain_cli.readers.models.onnx.reader import read_onnx
from nexplain_cli.readers.tables.cells import as_floats
from nexplain_cli.readers.tables.frames import as_array, is_tensor

OPSET = 18
OLDEST = "2.5"
OLDEST_FOR_BRANCHES = "2.9"  # before it, an export that failed could fall back on a trace of one branch
SKIPS_PADDING = (
    "Under no_grad, its TransformerEncoder zeroes padded steps, which changes the module's outputs. It is explained "
    "as it runs in training. Pass enable_nested_tensor=False to the encoder, or leave padding out of the pooling."
)
NOT_COMPARED = "Outputs that the module's noise reaches could not be compared with their conversion."
MOST_PICTURES = 4


def from_torch(module: Any, example: Example) -> Model:
    _require_version(OLDEST, "that")
    table = example.first("to export it with")
    import_extra("onnx", "onnx")
    with torch.random.fork_rng(devices=[]), quietly():
        module = copied(module)
        _take_by_key(module, table)
        inputs = _accepted(module, _arrays_for(module, table, example.window))
        skips_padding = _pads_as_in_training(module, inputs)
        with scratch_folder() as folder:
            model = read_onnx(_exported(module, inputs, folder / "model.onnx"))
        _compare(module, model, inputs)
    if skips_padding:
        warn_caller(SKIPS_PADDING)
    names = tuple(_arguments_of(module)[: len(inputs)])
    model = model.with_names(names) if len(names) == len(model.features) > 1 else model
    assumptions = (*model.assumptions, *[NOT_COMPARED] * (NOTICE in model.assumptions))
    return replace(model, arguments=names, assumptions=assumptions)


def _require_version(oldest: str, subject: str) -> None:
    if torch.__version__ < oldest:  # PyTorch's own type, which compares as a version
        raise InputError(f"{subject} needs PyTorch {oldest} or later, and this is {torch.__version__}. Upgrade it.")


@contextmanager
def quietly() -> Iterator[None]:
    """Silences the exporter, whose talk means nothing to someone who did not call it."""
    earlier = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(earlier)


def copied(module: Any) -> Any:
    """Returns a copy on the CPU, in evaluation mode, and in at least single precision."""
    while isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        module = module.module
    module = getattr(module, "_orig_mod", module)  # of torch.compile
    kept = (value for each in module.modules() for value in (*vars(each).values(), *each._buffers.values()))
    computed = {id(value): value.detach().clone() for value in kept if is_tensor(value) and not value.is_leaf}
    with foreign_code("it could not be copied"):
        module = copy.deepcopy(module, computed).cpu().eval()
    return module if _precision(module) == torch.float64 else module.float()


def _precision(module: Any) -> Any:
    return torch.float64 if any(each.dtype == torch.float64 for each in module.parameters()) else torch.float32


def _accepted(module: Any, arrays: list[Array]) -> tuple[Any, ...]:
    """Returns two or more rows in the first form that the module runs on: batched or not, as floats or indices."""
    errors, mixing = [], []
    alone = [[each[None] for each in arrays]] if arrays[0].ndim < 2 else []
    many = [arrays, [each[:, None] if each.ndim == 1 else each[None] for each in arrays]] * all(a.ndim for a in arrays)
    batches = alone + many if len(arrays) == 1 else many + alone  # several vectors are more likely columns
    for batch in batches:
        if not (count := len(batch[0])) or any(len(each) != count for each in batch):
            continue
        places = np.resize(spread(count, most := rows_compared(batch[0][0].size)), min(max(count, 2), most))
        given = [torch.from_numpy(np.nan_to_num(each[places])) for each in batch]
        floats = [each.to(_precision(module)) for each in given]
        mixed = [cast if own.is_floating_point() else own for own, cast in zip(given, floats, strict=True)]
        indices = [each.long() if (each == each.long()).all() else each for each in floats]
        for inputs in [floats, indices] if len(given) == 1 else [mixed, floats, indices]:
            try:
                if not any(each.ndim and len(each) == len(places) for each in _outputs(module, inputs)):
                    errors.append("it gives no tensor with a line for each row")
                elif _mixes_rows(module, inputs):  # such as the steps of one sequence, taken for a batch
                    mixing.append(tuple(inputs))
                else:
                    return tuple(inputs)
            except Exception as error:  # the module's own
                errors.append(cause_of(error))
    if mixing:
        return mixing[0]  # the reader names the layer
    shapes, cause = listed(list(each.shape) for each in arrays), errors[0] if errors else "there are no rows"
    refusal = RowsRefusedError(
        f"it does not run on data of shape {shapes} ({cause}). "
        "Give rows as the module takes them, with a tuple for several arguments."
    )
    refusal.cause = cause
    raise refusal


def _mixes_rows(module: Any, inputs: list[Any]) -> bool:
    """Returns whether the last row's outputs depend on the other rows."""
    batches = inputs, [each[-1:].expand_as(each) for each in inputs]
    return _differ(*([each[-1] for each in _seeded(module, batch) if each.ndim] for batch in batches))


def _pads_as_in_training(module: Any, inputs: Any) -> bool:
    """Turns off a shortcut that no exporter takes, and says whether that changed the outputs."""
    if not (encoders := [each for each in module.modules() if getattr(each, "use_nested_tensor", False)]):
        return False
    before = _seeded(module, inputs)
    for each in encoders:
        each.use_nested_tensor = False
    return _differ(before, _seeded(module, inputs))


def _seeded(module: Any, inputs: Any) -> list[Any]:
    torch.default_generator.manual_seed(0)
    return _outputs(module, inputs)


def _differ(first: list[Any], second: list[Any]) -> bool:
    return not all(
        one.shape == other.shape and torch.allclose(one.double(), other.double(), 1e-3, 1e-5, equal_nan=True)
        for one, other in zip(first, second, strict=True)
    )


def _outputs(module: Any, inputs: Any) -> list[Any]:
    with torch.no_grad():
        return list(_tensors(module(*(each.clone() for each in inputs))))


def _tensors(output: Any) -> Iterator[Any]:
    if is_tensor(output):
        yield output
    elif isinstance(output, Mapping | list | tuple):
        for each in output.values() if isinstance(output, Mapping) else output:
            yield from _tensors(each)


def _exported(module: Any, inputs: tuple[Any, ...], path: Path) -> Path:
    """The tracer takes milliseconds, but would freeze a branch on the data. torch.export takes seconds, and knows."""
    rows = tuple(each[:2].clone() for each in inputs)
    with torch.no_grad():
        output = module(*(each.clone() for each in rows))
    keys = list(output) if isinstance(output, Mapping) else list(getattr(output, "_fields", ()))
    count = len(list(_tensors(output)))
    names = _arguments_of(module)[: len(rows)]
    options: dict[str, Any] = {
        "input_names": names if len(names) == len(rows) > 1 else None,
        "output_names": list(map(str, keys)) if len(keys) == count else [f"output{n + 1}" for n in range(count)],
        "opset_version": OPSET,
    }
    with suppress(Exception), warnings.catch_warnings(), _without_defaults(module, len(rows)):
        warnings.filterwarnings("error", category=TracerWarning)
        warnings.filterwarnings("ignore", category=TracerWarning, module=r"torch\.(?!jit)")
        torch.onnx.export(module, rows, str(path), dynamo=False, **options)
        return path
    _require_version(OLDEST_FOR_BRANCHES, "it cannot be traced, and the other way to export it")
    with foreign_code("PyTorch could not export it"):
        torch.onnx.export(module, rows, str(path), dynamo=True, verbose=False, **options)
    return path


@contextmanager
def _without_defaults(module: Any, given: int) -> Iterator[None]:
    """The tracer would make a tensor of each default, such as `is_causal=False`."""
    if len(_arguments_of(module)) <= given:
        yield
        return
    forward = module.forward
    module.forward = lambda *inputs: forward(*inputs)
    try:
        yield
    finally:
        module.forward = forward


def _compare(module: Any, model: Model, inputs: tuple[Any, ...]) -> None:
    values = np.hstack([each.reshape(len(each), -1).double().numpy() for each in inputs])
    if values.shape[1] != len(model.features):
        raise UsageError("its outputs do not depend on every argument that was given. Leave the others out.")
    outputs = _outputs(module, inputs)
    if NOTICE in model.assumptions:
        again = _outputs(module, inputs)
        noisy = {one[0].numel() for one, other in zip(outputs, again, strict=True) if not torch.equal(one, other)}
        model = replace(model, heads=tuple(head for head in model.heads if head.network.output_size not in noisy))
    require_agreement(model, values, outputs, _precision(module).itemsize)


def _arguments_of(module: Any) -> list[str]:
    with suppress(ValueError):  # TorchScript has no signature
        every = inspect.signature(module.forward).parameters.values()
        return [each.name for each in every if each.kind == each.POSITIONAL_OR_KEYWORD]
    return []


def _take_by_key(module: Any, table: Any) -> None:
    """Makes arguments of a mapping's tensors, where the module takes them as keywords or as that one mapping."""
    if not isinstance(table, Mapping) or not any(is_tensor(each) or np.ndim(each) > 1 for each in table.values()):
        return
    keys, names, forward = list(table), _arguments_of(module), module.forward
    if not names or set(names[: len(keys)]) == set(keys):
        return
    as_keywords = names[0] in keys

    def by_place(*tensors: Any) -> Any:
        given = dict(zip(keys, tensors, strict=True))
        return forward(**given) if as_keywords else forward(given)

    try:
        parameters = [inspect.Parameter(key, inspect.Parameter.POSITIONAL_OR_KEYWORD) for key in keys]
    except (TypeError, ValueError):
        raise UsageError(f"the keys of its tensors must be valid Python names, unlike {listed(keys)}.") from None
    by_place.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    module.forward = by_place


def _arrays_for(module: Any, table: Any, window: int | None) -> list[Array]:
    """Returns the user's data as an array for each of the module's arguments."""
    if (columns := columns_of(table)) == {}:
        raise UsageError(f"the data has no column for it. Check {option('label')} and {option('ignore')}.")
    named = table if isinstance(table, Mapping) else columns or {}
    if (names := _arguments_of(module)[: len(named)]) and set(names) == set(named):
        table, columns = tuple(named[name] for name in names), None
    is_spread = isinstance(table, tuple) or (isinstance(table, list) and 1 < len(table) == _required(module))
    if is_spread and all(hasattr(each, "shape") for each in table):
        return [_numbers(each, "an argument") for each in table]
    if (pictures := _pictures(table)) is not None:
        return [pictures]
    if columns:
        array = np.column_stack([_numbers(cells, f"column {quoted(name)}") for name, cells in columns.items()])
    else:
        array = _numbers(table, "the data")
    if window and array.ndim == 2 and len(array) >= window:
        array = np.lib.stride_tricks.sliding_window_view(array, window, axis=0).transpose(0, 2, 1)
    return [array]


def _required(module: Any) -> int:
    every = [inspect.signature(module.forward).parameters[name] for name in _arguments_of(module)]
    return sum(each.default is each.empty for each in every)


def _numbers(data: Any, subject: str) -> Array:
    try:
        array = as_array(data)
        return array if array.dtype.kind in "fiub" else as_floats(array, subject)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"{error} Encode the data as in training, raw text with its tokenizer, and name any column that is no "
            f"input with {option('ignore')}."
        ) from None


def _pictures(table: Any) -> Array | None:
    """Returns some Pillow images as a batch to export with, whose range does not matter."""
    images = [table] if is_picture(table) else table
    if not isinstance(images, list | tuple) or not images or not all(map(is_picture, images)):
        return None
    if len({each.size for each in images}) > 1:
        raise UsageError("the images differ in size, and it does not say which it takes. Give them as its tensors.")
    mode = "L" if all(each.mode in ("1", "L", "LA") or is_deep(each) for each in images) else "RGB"
    some = [np.atleast_3d(np.asarray(images[n].convert(mode))) for n in spread(len(images), MOST_PICTURES)]
    return np.stack(some).transpose(0, 3, 1, 2) / 255
