"""Deleting parts of a prompt. Every pass goes through the decoder's cache, so no graph of a prompt's length is made."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nexplain_cli.core.answering import answering
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.explanations import MOST_SOURCES, sources
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.segments import Segmentation
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import Trace, forward
from nexplain_cli.errors import InputError, listed, option
from nexplain_cli.methods.answers.targets import ReplyTarget
from nexplain_cli.methods.cost import typical_row
from nexplain_cli.methods.defaults import default_method
from nexplain_cli.methods.explainer import Explainer, References
from nexplain_cli.methods.features.baselines import DELETE
from nexplain_cli.methods.features.deletion import ByDeletion, OcclusionByDeletion, ShapleyByDeletion, Worth
from nexplain_cli.methods.features.gradients import InputTimesGradient, Saliency
from nexplain_cli.options.commands import FeatureImportanceOptions

MOST_UNSCREENED, FINALISTS, MOST_FINALISTS = 15, 6, 12


class InPrompt(ByDeletion):
    target: ReplyTarget

    def __init__(self, model: Model, request: FeatureImportanceOptions, references: References) -> None:
        super().__init__(model, request, references)
        self.scored_network = self.target.ending

    def sized_for(self, model: Model, row: Rows) -> Model:
        return model

    def traced(self, rows: Rows) -> Trace:
        return forward(self.scored_network, self.target.states(answering(self.model).sequences(rows)[0]), keep=())

    def segmentations(self, rows: Rows) -> list[Segmentation]:
        return [answering(self.model).divided(rows)]

    def seconds_for(self, first_rows: Callable[[], Rows]) -> float:
        row, network = typical_row(self.model, first_rows()), self.model.network
        share = len(answering(self.model).sequences(row)[0]) / network.input_shape[0]
        return self.passes(len(self.segmentations(row)[0].parts)) * share * network.seconds_per_row


class OcclusionInPrompt(InPrompt, OcclusionByDeletion):
    pass


class ShapleyInPrompt(InPrompt, ShapleyByDeletion):
    """Of many sentences, each is first tried alone, and only those that do most are players, so passes stay short.

    The others join last, and share equally what they add together. Drops are measured in the whole context.
    """

    sentence_pairs = 0  # A pass is dear, so there are only as many as the fit needs.

    def _screens(self, count: int, kind: str | None) -> bool:
        return kind == "sentence" and count > MOST_UNSCREENED and not self.request.samples

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({} if self.request.samples else {"screened_over": MOST_UNSCREENED})

    def passes(self, count: int) -> float:
        return 2 * MOST_SOURCES + 2 if self._screens(count, self.model.medium.parts) else super().passes(count)

    def estimate(self, worth: Worth, count: int, kind: str | None) -> tuple[Array, Array, Array]:
        if not self._screens(count, kind):
            return super().estimate(worth, count, kind)
        single = np.eye(count + 1, count, dtype=bool)  # Its last line is empty.
        alone = worth(single, 1 / 3)
        finalists = single[_finalists(alone[:, :-1] - alone[:, -1:])]

        def among_finalists(present: Array, share: float = 1) -> Array:
            return worth(present @ finalists, share / 3)

        own, own_errors, _ = super().estimate(among_finalists, len(finalists), kind)
        scores, errors, drops = own @ finalists, own_errors @ finalists, np.full((len(own), count), np.nan)
        checked = sources(scores)
        without = worth(~single[[*checked, count]], 1 / 3)
        drops[:, checked] = without[:, -1:] - without[:, :-1]
        others = ~finalists.any(axis=0)
        scores[:, others] = (without[:, -1:] - alone[:, -1:] - own.sum(axis=1, keepdims=True)) / others.sum()
        return scores, errors, drops


def _finalists(gains: Array) -> Array:
    """Returns the places of the parts that rank highest for any seed, given each one's gain alone as (seeds, parts)."""
    ranks = (-gains).argsort(kind="stable").argsort().min(axis=0)
    count = min(FINALISTS + 2 * (len(gains) - 1), max(MOST_FINALISTS, len(gains)), len(ranks) - 1)
    return np.sort(np.lexsort((-gains.max(axis=0), ranks))[:count])


METHODS = {each.name: each for each in (ShapleyInPrompt, OcclusionInPrompt, InputTimesGradient, Saliency)}


def answer_explainer(model: Model, options: FeatureImportanceOptions, references: References) -> Explainer:
    """The other methods need a baseline of word vectors, and a language model has none that means anything."""
    if (method := METHODS.get(options.method or default_method(model, options))) is None:
        raise InputError(f"{options.method} is not for a language model. Use contrib, or {listed(METHODS)}.", "method")
    if options.baseline is not None and not (isinstance(options.baseline, str) and options.baseline == DELETE):
        raise InputError(f"a prompt's parts can only be deleted. Leave out {option('baseline')}.", "baseline")
    if options.at is not None and issubclass(method, ByDeletion):
        raise InputError(f"{method.name} deletes parts of the prompt. For {option('at')}, use contrib.", "at")
    return method(model, options, references)
