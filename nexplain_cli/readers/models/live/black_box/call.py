"""Calling a function, or a PyTorch module as it is, and what its outputs say about its task."""

import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.core.head import POSITIONAL
from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array, Shape, flat, shaped
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Graph, Node
from nexplain_cli.engine.layers.discrete import Opaque
from nexplain_cli.errors import InputError, counted, listed, option
from nexplain_cli.frozen import Frozen
from nexplain_cli.readers.models.live.example import foreign_code
from nexplain_cli.readers.tables.frames import as_array, is_tensor

NAME = "black_box"
TASKS = ("classifier", "regression", "encoder")
LEAST_PROBABILITY = 1e-300  # a forest's may be 0, which has no logarithm
ONE_AT_A_TIME = threading.RLock()  # blocks are explained in threads, which the function may not expect
ONLY_CALLED = "The model is a black box: only its outputs are known."
WHAT_IT_GETS = "It is called with some rows in the data's own form, such as a frame, an array, or a list of texts."
MIXED_ROWS = (
    "It must take any number of rows, mixed from the data and the baseline. "
    "If it takes only values that occur, give rows as {}."
)
REPEATED_INDEX = " Each has the index of the row being explained, so labels repeat."
TAKEN_FOR_CLASSES = "Its outputs are taken for a classifier's probabilities, since they add up to 1 (set {})."


class Declared(NamedTuple):
    """What a framework's model says of its outputs, so that nothing is guessed. A classifier's are logits."""

    task: str
    names: tuple[str, ...] | None
    precision: int = 8  # the bytes of the numbers that it computes with
    link: str = "identity"  # the activation that turns the function's outputs into the model's


Task = Declared | str | None


class Call(Frozen):
    function: Callable[[Any], Any]
    data_of: Callable[[Array], Any]  # from the layer's input to what the function takes
    shape: Shape  # of a row's outputs
    task: str
    classes: tuple[str, ...] | None
    gives_probabilities: bool
    precision: int
    is_guess: bool
    link: str = "identity"
    index: Any = None  # pandas' labels of the rows being explained

    @classmethod
    def tried(
        cls, function: Callable[[Any], Any], data_of: Callable[[Array], Any], data: Any, count: int, task: Task
    ) -> "Call":
        outputs = _outputs(function, data, count, WHAT_IT_GETS)
        if isinstance(task, Declared):
            shape = outputs.shape[1:] if task.task in POSITIONAL else flat(outputs).shape[1:]
            return cls(function, data_of, shape, task.task, task.names, False, task.precision, False, task.link)
        outputs = flat(outputs)
        classes = _classes(function, size := outputs.shape[1])
        is_guess = task is None and not classes and size > 1 and _are_probabilities(outputs)
        task = task or ("classifier" if classes or is_guess else "regression")
        if task not in TASKS:
            raise InputError(f"a black box's {option('task')} is one of: {listed(TASKS)}.")
        classes = classes or (tuple(map(str, range(max(size, 2)))) if task == "classifier" else None)
        gives_probabilities = task == "classifier" and _are_probabilities(outputs)
        precision = min(8, outputs.itemsize) if outputs.dtype.kind == "f" else 8
        return cls(function, data_of, (size,), task, classes, gives_probabilities, precision, is_guess)

    def __call__(self, points: Array, rows: Array | None = None) -> Array:
        """`rows` has the number of the row that each point was made for."""
        if not len(points):
            return np.empty((0, *self._shape))
        data = self.data_of(points)
        data = data if rows is None else data.set_axis(self.index[rows.ravel().astype(np.intp)])
        advice = MIXED_ROWS.format(option("baseline")) + REPEATED_INDEX * (rows is not None)
        outputs = flat(_outputs(self.function, data, len(points), advice).astype(float))
        if outputs.shape[1] != self.size:
            raise InputError(f"the black box gave {counted(outputs.shape[1], 'output')}, and earlier {self.size}.")
        if not self.gives_probabilities:
            return shaped(outputs, self.shape)
        if not _are_probabilities(outputs):
            raise InputError(
                f"the black box gave outputs that are no probabilities. Pass {option('task', 'regression')}."
            )
        outputs = np.hstack([1 - outputs, outputs]) if self.size == 1 else outputs
        return np.log(outputs.clip(LEAST_PROBABILITY))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def _shape(self) -> Shape:
        return (max(self.size, 2),) if self.gives_probabilities else self.shape

    def network(self, inputs: int) -> Graph:
        builder = GraphBuilder((inputs,))
        sources = [0] if self.index is None else [0, builder.input("row", (1,))]
        ref = builder.copy(Node(NAME, Opaque(NAME, self._shape, self, self.precision), ()), sources)
        builder.activate("softmax" if self.gives_probabilities else self.link, ref, NAME)
        return builder.build()

    def described(self, model: Model) -> Model:
        return replace(
            model.with_head(declared_task=self.task, output_names=self.classes),
            assumptions=(*[TAKEN_FOR_CLASSES.format(option("task"))] * self.is_guess, ONLY_CALLED),
            settings={"black_box": True},
        )


def _outputs(function: Callable[[Any], Any], data: Any, count: int, advice: str) -> Array:
    no_grad = sys.modules["torch"].no_grad() if is_tensor(data) else nullcontext()
    with foreign_code("the black box failed", advice), ONE_AT_A_TIME, no_grad:
        outputs = as_array(function(data))
    if outputs.dtype.kind not in "fiub":
        raise InputError("the black box gives no numbers. Give a function of scores, such as predict_proba.")
    if outputs.shape[:1] != (count,) or not outputs.size:
        raise InputError(
            f"the black box gave shape {list(outputs.shape)} for {counted(count, 'row')}. "
            "It must give a number, or a line of numbers, for each." + REPEATED_INDEX * advice.endswith(REPEATED_INDEX)
        )
    if not np.isfinite(outputs).all():
        raise InputError("the black box gave NaN or infinity for some rows. It must give finite numbers.")
    return outputs


def _are_probabilities(outputs: Array) -> bool:
    add_up = outputs.shape[1] == 1 or bool((abs(outputs.sum(axis=1) - 1) < 1e-5).all())
    return add_up and bool(((outputs >= 0) & (outputs <= 1 + 1e-6)).all())


def _classes(function: Any, size: int) -> tuple[str, ...] | None:
    classes = getattr(getattr(function, "__self__", None), "classes_", ())
    is_named = getattr(function, "__name__", "") == "predict_proba" and len(classes) == size
    return tuple(map(str, classes)) if is_named else None


@contextmanager
def evaluating(module: Any) -> Iterator[None]:
    """Turns off dropout and gradients, and then gives each part its own mode back."""
    import torch

    training = [each for each in module.modules() if each.training]
    try:
        with torch.no_grad():
            module.eval()
            yield
    finally:
        for each in training:
            each.training = True


def run(module: Any, *arguments: Any, **keywords: Any) -> Any:
    """Returns the module's outputs. Arrays are sent to its device, and floats are given its precision."""
    import torch

    like = _first_weights(module)

    def sent(value: Any) -> Any:
        if not hasattr(value, "__array__"):
            return value
        tensor = value if is_tensor(value) else torch.tensor(as_array(value))
        # Weights that are offloaded have no device, and their hooks move the inputs.
        tensor = tensor if like.is_meta else tensor.to(like.device)
        return tensor.to(like.dtype) if tensor.is_floating_point() else tensor

    if not getattr(getattr(module, "config", None), "return_dict", True):
        keywords["return_dict"] = True
    with evaluating(module):
        return module(*map(sent, arguments), **{name: sent(value) for name, value in keywords.items()})


def precision_of(module: Any) -> int:
    """Returns the bytes of the numbers that it computes with."""
    return _first_weights(module).element_size()


def _first_weights(module: Any) -> Any:
    import torch

    return next((each for each in module.parameters() if each.is_floating_point()), torch.empty(0))
