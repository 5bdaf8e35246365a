"""Models whose input has a free axis, such as the steps of a series or the tokens of a text."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Shape
from nexplain_cli.errors import InputError

# A model is first read at one of these. Tables of positions need a short one, and deep pooling a long one.
FIRST_LENGTHS = (56, 8, 256, 2048)


class _FreeAxisError(Exception):
    def __init__(self, axis: int) -> None:
        self.axis = axis


def at_any_length(read: Callable[[int | None], Model], misfits: Sequence[int] = ()) -> Model:
    """`read` passes its length to `with_length`. If an axis is free, it becomes the model's `resize`.

    Where `read` fails on sizes that the file has baked in, it adds them to `misfits`.
    """
    try:
        return read(None)
    except _FreeAxisError as free:
        axis = free.axis
    errors = []
    for length in FIRST_LENGTHS:
        try:
            return replace(read(length), resize=read, free_axis=axis)
        except InputError as error:
            errors.append(error)
    # A baked size is the exporter's example's length, or one more where a class token is put first.
    for length in dict.fromkeys(size - extra for extra in (0, 1) for size in misfits if size - extra > 1):
        with suppress(InputError):
            model = read(length)
            notice = f"The file declares any length, but its exporter baked in {length:,}, so that is the model's."
            return replace(model, assumptions=(*model.assumptions, notice))
    raise InputError(f"its length is not fixed, and with {FIRST_LENGTHS[0]} steps: {errors[0]}")


def with_length(sizes: Sequence[int | None], length: int | None) -> Shape:
    """An input's shape, in which None is a free axis."""
    if length is None and None in sizes:
        raise _FreeAxisError(sizes.index(None))
    return tuple(size or length or 0 for size in sizes)
