"""The public result of `explain`, `contrib` and `feature_importance`."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nexplain_cli.api.results.result import Origin, Result, picture, positions, warnings_about
from nexplain_cli.choices import PLOTS
from nexplain_cli.core.names import NameIndex, as_identifier
from nexplain_cli.core.results import attributions as core
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, choose, import_extra
from nexplain_cli.options.kinds import SWITCH, TOP
from nexplain_cli.render.files.attributions import attribution_file, attribution_frame
from nexplain_cli.render.files.frames import Frame
from nexplain_cli.render.files.parts import part_frame
from nexplain_cli.render.notebook import attribution_html

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ROW_COLUMNS = ("row", "id", "target", "value", "base", "residual")


@dataclass(frozen=True, eq=False, repr=False)
class Attributions(core.Attributions, Result):
    """One explanation per row and target: value = base + sum(scores) + residual.

    Text, series and images have `parts` in place of `features`, and their scores make the same sum.
    """

    origin: Origin = Origin()  # noqa: RUF009
    _is_alone: bool = False  # picked by one position, so that SHAP takes it without an axis of rows

    def __getitem__(self, key: Any) -> "Attributions":
        """By position: one explanation, a slice, a list of positions or a mask."""
        taken = self.take(positions(key, len(self)))
        is_alone = not isinstance(key, slice) and np.ndim(key) == 0
        return replace(taken, warnings=warnings_about(taken.rows, self.warnings), _is_alone=is_alone)

    def __iter__(self) -> Iterator["Attributions"]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.scores, dtype, copy=copy)

    def summary(self) -> list[dict[str, Any]]:
        """Features ranked over all rows, as `--summary` gives them."""
        self._totals()
        return super().summary()

    def to_frame(self) -> Any:
        """The scores as a pandas data frame, with the data's index and order of columns. Parts have a line each."""
        pandas, index = import_extra("pandas", "notebook"), self.origin.labels(self.rows, self.ids)
        if self.settings.get("target") == "all" and len(set(self.targets.tolist())) > 1:
            levels = [*map(index.get_level_values, range(index.nlevels)), pandas.Index(self.targets, name="target")]
            index = pandas.MultiIndex.from_arrays(levels)
        if self.metadata.has_parts:
            columns = {key: column for key, column in part_frame(self).columns().items() if key not in ROW_COLUMNS}
            return pandas.DataFrame(columns, index.repeat([len(parts) or 1 for parts in self.parts]))
        order, names = self._as_in_data()
        return pandas.DataFrame(self.scores[:, order], index, names)

    def to_shap(self) -> Any:
        """A `shap.Explanation`, which SHAP's own plots accept."""
        from nexplain_cli.render.shap import shap_explanation

        order, names = ([], []) if self.metadata.has_parts else self._as_in_data()
        explanation = shap_explanation(self, self._targets_per_row(), order, list(map(str, names)))
        return explanation[0] if self._is_alone else explanation

    def plot(self, kind: str | None = None, *, top: int | None = None) -> "Figure":
        """A Matplotlib figure: the one that --plot would choose, or a "waterfall", a "beeswarm" or a "bar" chart."""
        return self._picture(None if kind is None else choose("`kind` of plot", kind, PLOTS), top, summary=False)

    def _picture(self, kind: str | None, top: int | None, summary: bool) -> "Figure":
        totals = self._totals()

        def draw() -> "Figure":
            from nexplain_cli.render.plots.attributions import Sample, attribution_figure

            (sample := Sample()).add(self._named())
            return attribution_figure(sample, totals, None if top is None else TOP.accept("top", top), summary, kind)

        return picture(draw)

    def save(self, path: str | os.PathLike[str], *, summary: bool = False) -> None:
        """Write what the command's --output, or its --plot, writes to a file of this name."""
        summary = SWITCH.accept("summary", summary)
        self._save(path, lambda form: self._file(form, summary), lambda: self._picture(None, None, summary))

    def _file(self, form: str, summary: bool = False) -> Iterable[bytes]:
        totals = self._totals(ranks=summary)
        return attribution_file([self], totals, form, summary, lambda: self.origin.digests)

    def _flat(self) -> Frame:
        return attribution_frame(self)

    def _repr_html_(self) -> str:
        order = [] if self.metadata.has_parts else self._as_in_data()[0]
        return attribution_html(self._named(), self.origin.index, order, self.notices)

    def _named(self) -> "Attributions":
        """With the frame's index as ids for the eye, where it says more than the rows' numbers."""
        if self.ids is not None or (index := self.origin.index) is None:
            return self
        labels = np.array(list(map(str, index[self.rows])), object)
        return self if labels.tolist() == list(map(str, self.rows)) else replace(self, ids=labels)

    def _totals(self, ranks: bool = True) -> Totals:
        """Without `ranks`, the rows need not have the same targets."""
        totals = Totals(self.metadata)
        if ranks:
            self._targets_per_row()
        totals.add(self if ranks else replace(self, groups=None), None if ranks else 1)
        return totals

    def _targets_per_row(self) -> int:
        count = self.per_row
        if not len(self) % count:
            rows, targets = self.rows.reshape(-1, count), self.targets.reshape(-1, count)
            if (rows == rows[:, :1]).all() and (count == 1 or (targets == targets[0]).all()):
                return count
        raise InputError("the rows of this slice differ in their targets. Take whole rows, or one target of each.")

    def _as_in_data(self) -> tuple[list[int], list[Any]]:
        """The features in the order of the data's columns, and their names there. A group goes by its first column."""
        schema, labels = self.metadata.schema, self.origin.columns
        index, members = NameIndex(list(map(str, labels))), schema.members
        rewritten = {as_identifier(str(label)): place for place, label in enumerate(labels)}
        places = [
            next(iter(index.matches(name)), rewritten.get(as_identifier(name), len(labels))) for name in schema.columns
        ]
        firsts = [min(places[column] for column in columns) for _, columns in members]
        order = sorted(range(len(members)), key=firsts.__getitem__)
        is_column = [first < len(labels) and name not in schema.groups for first, (name, _) in zip(firsts, members)]  # noqa: B905
        return order, [labels[firsts[n]] if is_column[n] else members[n][0] for n in order]
