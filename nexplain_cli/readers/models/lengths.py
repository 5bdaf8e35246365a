"""Models whose input has a free axis, such as the steps of a series or the tokens of a text."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Shape
from nexplain_cli.errors import InputError

# A model is first read at one of these. Tables of positions need a short one, and deep pooling a long one.
FIRST_LENGTHS = (56, 8, 256, 2048)
COLOURS = 3
UNSAID = (0, 0)  # as an image's sides, so that the reader refuses them at their place in the file

Sides = tuple[int, int]  # an image's height and width
Extent = int | Sides | None  # of the free axes; None while it is not known that there are any


class _FreeAxisError(Exception):
    def __init__(self, axis: int | None) -> None:
        self.axis = axis  # None for an image's two


def at_any_length(read: Callable[[Any], Model], misfits: Sequence[int] = (), image: Sides | None = None) -> Model:
    """`read` passes its length to `with_length`. If an axis is free, it becomes the model's `resize`.

    Where `read` fails on sizes that the file has baked in, it adds them to `misfits`.
    `image` fixes a free height and width.
    """
    try:
        return read(None)
    except _FreeAxisError as free:
        axis = free.axis
    if axis is None:
        return read(image or UNSAID)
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
    if len(set(map(str, errors))) == 1:  # the length is then not to blame
        raise errors[0]
    raise InputError(f"its length is not fixed, and with {FIRST_LENGTHS[0]} steps: {errors[0]}")


def with_length(sizes: Sequence[int | None], length: Extent) -> Shape:
    """Returns the shape with each None filled in. Where all three of an image's are free, the channels come first."""
    if (count := sizes.count(None)) > 1 and (len(sizes) != 3 or (sizes[1] is not None) or isinstance(length, int)):
        raise InputError("its input has no fixed shape. Leave free only the steps, or an image's height and width.")
    if count and length is None:
        raise _FreeAxisError(sizes.index(None) if count == 1 else None)
    if length == UNSAID:
        raise InputError("it has no fixed height and width. Wrap it in a model file that says 'image: {size: 224}'.")
    if count == 1 and not isinstance(length, int):
        raise InputError("it has both an image and steps of no fixed size. Fix one of them.")
    free = iter((COLOURS, *length)[-count:] if isinstance(length, tuple) else [length or 0])
    return tuple(next(free) if size is None else size for size in sizes)
