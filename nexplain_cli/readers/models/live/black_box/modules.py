"""Running a PyTorch module as it is: on its own device and in its own precision, with no copy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nexplain_cli.readers.tables.frames import as_array, is_tensor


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


def unwrapped(live: Any) -> Any:
    """Returns the model of transformers within one of PEFT, or else the model itself."""
    return live.get_base_model() if hasattr(live, "get_base_model") else live
