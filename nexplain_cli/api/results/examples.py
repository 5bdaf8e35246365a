"""The public result of `example_importance`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from nexplain_cli.api.results.result import Origin, Result, picture, positions, warnings_about
from nexplain_cli.core.results import example_scores as core
from nexplain_cli.errors import InputError
from nexplain_cli.render.files.examples import example_file, pair_columns
from nexplain_cli.render.files.frames import Frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class ExampleScores(core.ExampleScores, Result):
    """A line of training rows per explained row, best first. A short line ends in examples of -1."""

    origin: Origin = Origin()  # noqa: RUF009
    _draw: Callable[[core.ExampleScores], "Figure"] | None = None

    def __getitem__(self, key: Any) -> "ExampleScores":
        """By position: one row, a slice, a list of positions or a mask."""
        taken = self.take(positions(key, len(self)))
        return replace(taken, warnings=warnings_about(taken.rows, self.warnings))

    def __iter__(self) -> Iterator["ExampleScores"]:
        return map(self.__getitem__, range(len(self)))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_draw": None}  # which holds the model and all the training rows

    def plot(self) -> "Figure":
        """A Matplotlib figure of the first rows, each beside its examples."""
        if (draw := self._draw) is None:
            raise InputError("this result no longer has the training rows to draw. Call example_importance again.")
        return picture(lambda: draw(self))

    def _flat(self) -> Frame:
        return Frame.of(pair_columns(self))

    def _file(self, form: str) -> Iterable[bytes]:
        return example_file([self], self.method, self.against_itself, form, lambda: self.origin.digests)
