"""A PyTorch module, by way of its own ONNX exporter. Only a copy of it is ever run."""

import copy
import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, import_extra, listed, warn_caller
from nexplain_cli.readers.models.live.agreement import require_agreement, rows_compared
from nexplain_cli.readers.models.live.example import Example, UsageError, cause_of, spread
from nexplain_cli.readers.models.live.scratch import scratch_folder
from nexplain_cli.readers.models.live.torch_inputs import arguments_of, arrays_for, take_by_key
from nexplain_cli.readers.models.onnx.operators.noise import NOTICE
from nexplain_cli.readers.models.onnx.reader import read_onnx
from nexplain_cli.readers.tables.frames import is_tensor

OPSET = 18
OLDEST = "2.5"
OLDEST_FOR_BRANCHES = "2.9"  # before it, an export that failed could fall back on a trace of one branch
SKIPS_PADDING = (
    "Under no_grad, its TransformerEncoder zeroes padded steps, which changes the module's outputs. It is explained "
    "as it runs in training. Pass enable_nested_tensor=False to the encoder, or leave padding out of the pooling."
)
NOT_COMPARED = "Outputs that the module's noise reaches could not be compared with their conversion."


def from_torch(module: Any, example: Example) -> Model:
    import torch

    _require_version(torch, OLDEST, "that")
    table = example.first("to export it with")
    import_extra("onnx", "onnx")
    with torch.random.fork_rng(devices=[]), quietly():
        module = copied(torch, module)
        take_by_key(module, table)
        inputs = _accepted(torch, module, arrays_for(module, table, example.window))
        skips_padding = _pads_as_in_training(torch, module, inputs)
        with scratch_folder() as folder:
            model = read_onnx(_exported(torch, module, inputs, folder / "model.onnx"))
        _compare(torch, module, model, inputs)
    if skips_padding:
        warn_caller(SKIPS_PADDING)
    names = tuple(arguments_of(module)[: len(inputs)])
    model = model.with_names(names) if len(names) == len(model.features) > 1 else model
    assumptions = (*model.assumptions, *[NOT_COMPARED] * (NOTICE in model.assumptions))
    return replace(model, arguments=names, assumptions=assumptions)


def _require_version(torch: Any, oldest: str, subject: str) -> None:
    if torch.__version__ < oldest:  # PyTorch's own type, which compares as a version
        raise InputError(f"{subject} needs PyTorch {oldest} or later, and this is {torch.__version__}. Upgrade it.")


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter talks about itself, which means nothing to someone who did not call it."""
    earlier = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(earlier)


def copied(torch: Any, module: Any) -> Any:
    """On the CPU, in evaluation mode, and in at least single precision."""
    while isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        module = module.module
    module = getattr(module, "_orig_mod", module)  # of torch.compile
    kept = (value for each in module.modules() for value in (*vars(each).values(), *each._buffers.values()))
    computed = {id(value): value.detach().clone() for value in kept if is_tensor(value) and not value.is_leaf}
    try:
        module = copy.deepcopy(module, computed).cpu().eval()
    except Exception as error:  # it may hold anything
        raise InputError(f"it could not be copied ({cause_of(error)}).") from error
    return module if _precision(torch, module) == torch.float64 else module.float()


def _precision(torch: Any, module: Any) -> Any:
    return torch.float64 if any(each.dtype == torch.float64 for each in module.parameters()) else torch.float32


def _accepted(torch: Any, module: Any, arrays: list[Array]) -> tuple[Any, ...]:
    """Some rows, at least two, in the first form that the module runs on: a batch or one row, and floats or indices."""
    errors, mixing = [], []
    alone = [[each[None] for each in arrays]] if arrays[0].ndim < 2 else []
    many = [arrays, [each[:, None] if each.ndim == 1 else each[None] for each in arrays]] * all(a.ndim for a in arrays)
    batches = alone + many if len(arrays) == 1 else many + alone  # several vectors are more likely columns
    for batch in batches:
        if not (count := len(batch[0])) or any(len(each) != count for each in batch):
            continue
        places = np.resize(spread(count, most := rows_compared(batch[0][0].size)), min(max(count, 2), most))
        given = [torch.from_numpy(np.nan_to_num(each[places])) for each in batch]
        floats = [each.to(_precision(torch, module)) for each in given]
        mixed = [cast if own.is_floating_point() else own for own, cast in zip(given, floats, strict=True)]
        indices = [each.long() if (each == each.long()).all() else each for each in floats]
        for inputs in [floats, indices] if len(given) == 1 else [mixed, floats, indices]:
            try:
                if not any(each.ndim and len(each) == len(places) for each in _outputs(torch, module, inputs)):
                    errors.append("it gives no tensor with a line for each row")
                elif _mixes_rows(torch, module, inputs):  # such as the steps of one sequence, taken for a batch
                    mixing.append(tuple(inputs))
                else:
                    return tuple(inputs)
            except Exception as error:  # the module's own
                errors.append(cause_of(error))
    if mixing:
        return mixing[0]  # the reader names the layer
    shapes = listed(list(each.shape) for each in arrays)
    raise UsageError(
        f"it does not run on data of shape {shapes} ({errors[0] if errors else 'there are no rows'}). "
        "Give rows as the module takes them, with a tuple for several arguments."
    )


def _mixes_rows(torch: Any, module: Any, inputs: list[Any]) -> bool:
    """Whether the last row's outputs depend on the other rows."""
    batches = inputs, [each[-1:].expand_as(each) for each in inputs]
    return _differ(torch, *([each[-1] for each in _seeded(torch, module, batch) if each.ndim] for batch in batches))


def _pads_as_in_training(torch: Any, module: Any, inputs: Any) -> bool:
    """Turns off a shortcut that no exporter takes, and says whether that changed the outputs."""
    if not (encoders := [each for each in module.modules() if getattr(each, "use_nested_tensor", False)]):
        return False
    before = _seeded(torch, module, inputs)
    for each in encoders:
        each.use_nested_tensor = False
    return _differ(torch, before, _seeded(torch, module, inputs))


def _seeded(torch: Any, module: Any, inputs: Any) -> list[Any]:
    torch.default_generator.manual_seed(0)
    return _outputs(torch, module, inputs)


def _differ(torch: Any, first: list[Any], second: list[Any]) -> bool:
    return not all(
        one.shape == other.shape and torch.allclose(one.double(), other.double(), 1e-3, 1e-5, equal_nan=True)
        for one, other in zip(first, second, strict=True)
    )


def _outputs(torch: Any, module: Any, inputs: Any) -> list[Any]:
    with torch.no_grad():
        return list(_tensors(module(*(each.clone() for each in inputs))))


def _tensors(output: Any) -> Iterator[Any]:
    if is_tensor(output):
        yield output
    elif isinstance(output, Mapping | list | tuple):
        for each in output.values() if isinstance(output, Mapping) else output:
            yield from _tensors(each)


def _exported(torch: Any, module: Any, inputs: tuple[Any, ...], path: Path) -> Path:
    """The tracer takes milliseconds, but would freeze a branch on the data. torch.export takes seconds, and knows."""
    rows = tuple(each[:2].clone() for each in inputs)
    with torch.no_grad():
        output = module(*(each.clone() for each in rows))
    keys = list(output) if isinstance(output, Mapping) else list(getattr(output, "_fields", ()))
    count = len(list(_tensors(output)))
    names = arguments_of(module)[: len(rows)]
    options = {
        "input_names": names if len(names) == len(rows) > 1 else None,
        "output_names": list(map(str, keys)) if len(keys) == count else [f"output{n + 1}" for n in range(count)],
        "opset_version": OPSET,
    }
    with suppress(Exception), warnings.catch_warnings(), _without_defaults(module, len(rows)):
        warnings.filterwarnings("error", category=torch.jit.TracerWarning)
        warnings.filterwarnings("ignore", category=torch.jit.TracerWarning, module=r"torch\.(?!jit)")
        torch.onnx.export(module, rows, str(path), dynamo=False, **options)
        return path
    _require_version(torch, OLDEST_FOR_BRANCHES, "it cannot be traced, and the other way to export it")
    try:
        torch.onnx.export(module, rows, str(path), dynamo=True, verbose=False, **options)
    except Exception as error:  # the exporter passes on whatever went wrong inside
        raise InputError(f"PyTorch could not export it ({cause_of(error)}).") from error
    return path


@contextmanager
def _without_defaults(module: Any, given: int) -> Iterator[None]:
    """The tracer would make a tensor of each default, such as `is_causal=False`."""
    if len(arguments_of(module)) <= given:
        yield
        return
    forward = module.forward
    module.forward = lambda *inputs: forward(*inputs)
    try:
        yield
    finally:
        module.forward = forward


def _compare(torch: Any, module: Any, model: Model, inputs: tuple[Any, ...]) -> None:
    values = np.hstack([each.reshape(len(each), -1).double().numpy() for each in inputs])
    if values.shape[1] != len(model.features):
        raise UsageError("its outputs do not depend on every argument that was given. Leave the others out.")
    outputs = _outputs(torch, module, inputs)
    if NOTICE in model.assumptions:
        again = _outputs(torch, module, inputs)
        noisy = {one[0].numel() for one, other in zip(outputs, again, strict=True) if not torch.equal(one, other)}
        model = replace(model, heads=tuple(head for head in model.heads if head.network.output_size not in noisy))
    require_agreement(model, values, outputs, _precision(torch, module).itemsize)
