"""What each library's reader says of its model, and the black box that is made of that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from nexplain_cli.core.categories import MISSING, Category
from nexplain_cli.core.model import Model
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.trees import Ensemble, Tree
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, listed, located, quoted
from nexplain_cli.readers.models.live.black_box.call import Call, Declared
from nexplain_cli.readers.models.live.black_box.tables import Decoder, Form, table_black_box
from nexplain_cli.readers.tables.frames import is_sparse

UNNAMED = "The names of its categories' levels cannot be read from it, so give each level as its code, from 0."


@dataclass(eq=False, kw_only=True)
class Fitted(ABC):
    width: int
    names: Sequence[str] | None
    trees: Sequence[Tree]  # None are listed where the outputs are no sum of constant leaves.
    outputs: int
    link: str | None  # It is None where the leaves hold probabilities.
    classes: Sequence[Any] | None = None
    levels: Mapping[int, Sequence[Any]] = field(default_factory=dict)  # by column, in the order of their codes
    spaces_lost: bool = False  # from its names
    takes_gaps: bool = True
    takes_unseen: bool = True  # as gaps
    precision: int = 8  # the bytes of the numbers that it adds up
    assumptions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        """Raises a ValueError for trees that the library would follow out of its own memory."""
        if self.names and len(self.names) != self.width:
            raise ValueError("it names another number of features")
        for tree in self.trees:
            columns = tree.columns[np.concatenate([np.zeros(0, np.intp), *tree.splits])]
            if not 0 <= tree.output < self.outputs or ((columns < 0) | (columns >= self.width)).any():
                raise ValueError("a tree names a feature or a class that the model lacks")

    @abstractmethod
    def margin(self, data: Any) -> Array:
        """Returns the library's own outputs, before the link."""

    @abstractmethod
    def columns(self, data: Any) -> Array:
        """Returns (rows, columns), exactly as the trees compare them with their thresholds."""

    def data_of(self, codes: Array) -> Any:
        """Returns what the library takes, for rows that hold each level as its code."""
        return codes

    def coded(self, data: Any) -> Array:
        """Returns the library's data as numbers, with each level as its code."""
        if is_sparse(data):
            return data.toarray().astype(float)
        if not hasattr(data, "iloc"):
            return np.array(data, float)
        columns = []
        for place, (_, column) in enumerate(data.items()):
            if column.dtype == "category":
                codes = column.cat.set_categories(self.levels.get(place, column.cat.categories)).cat.codes
                column = codes.where(codes >= 0)
            columns.append(column.to_numpy(float, na_value=np.nan))
        return np.column_stack(columns)

    @property
    def declared(self) -> Declared | str:
        if self.link is None:
            return "classifier"
        names = None if self.classes is None else tuple(map(str, self.classes))
        is_multilabel = self.link == "sigmoid" and names is not None and len(names) < self.outputs
        task = "regression" if names is None else "multilabel" if is_multilabel else "classifier"
        return Declared(task, None if is_multilabel else names, self.precision, self.link)


def link_of(objective: str, links: Mapping[str, Sequence[str]]) -> str:
    for link, objectives in links.items():
        if objective in objectives:
            return link
    known = listed([name for names in links.values() for name in names], 30)
    raise InputError(f"its objective {quoted(objective)} is not supported. These are: {known}.")


def model_of(fitted: Fitted) -> Model:
    """Returns the model over its own columns, which needs no example rows."""
    schema = Schema.numbered((fitted.width,))
    schema = schema if fitted.names is None else Schema(tuple(map(str, fitted.names)))
    categories = {}
    for place, levels in fitted.levels.items():
        texts = tuple(map(str, levels))
        gap = () if MISSING in texts else (MISSING,)  # After astype(str), the gaps are a level like any other.
        with located(f"column {quoted(schema.columns[place])}"):
            categories[place] = Category(texts + gap, unseen=len(levels) if gap and fitted.takes_unseen else None)
    schema = replace(schema, categories=categories, hands_gaps_on=True, spaces_lost=fitted.spaces_lost)
    schema = replace(schema, shape=(schema.width,))
    numbers = [place for place in range(fitted.width) if place not in categories and fitted.takes_gaps]
    form = Form("array", (fitted.width,), like=np.empty(0))
    decoder = Decoder(form, schema, np.searchsorted(schema.unit_columns, np.array(numbers, np.intp)))
    data_of = partial(_own_data, fitted, decoder)
    call = Call.tried(fitted.margin, data_of, fitted.data_of(np.zeros((1, fitted.width))), 1, fitted.declared)
    return with_trees(table_black_box(call, decoder), fitted, data_of, fitted.trees)


def with_trees(model: Model, fitted: Fitted, data_of: Callable[[Array], Any], trees: Sequence[Tree]) -> Model:
    """`data_of` turns the network's inputs into the library's data."""
    if fitted.link is None and fitted.classes is not None:
        model = model.with_head(output_names=tuple(map(str, fitted.classes)))
    ensemble = Ensemble(trees, partial(_columns, fitted, data_of), fitted.link is not None)
    return replace(model, ensemble=ensemble, assumptions=fitted.assumptions)


def _own_data(fitted: Fitted, decoder: Decoder, points: Array) -> Any:
    codes = decoder(points)
    for place, levels in fitted.levels.items():
        codes[codes[:, place] == len(levels), place] = np.nan
    return fitted.data_of(codes)


def _columns(fitted: Fitted, data_of: Callable[[Array], Any], points: Array) -> Array:
    return fitted.columns(data_of(points))


def set_bits(words: Array) -> Array:
    """Returns the members of a set that is stored as bits in words of 32."""
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))
