"""The page for a language model: its answer to what is typed, and what one sentence of that rests on."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.errors import InputError, choose, counted
from nexplain_cli.explore.chart import chart
from nexplain_cli.explore.what_if import WhatIf
from nexplain_cli.methods.answers.tracing import METHODS
from nexplain_cli.methods.explainer import EVERY_ROW
from nexplain_cli.render.spans import screening

SENTENCES = [f"sentence {number}" for number in range(1, 13)]


class WhatIfAnswer(WhatIf):
    _last: tuple[tuple[str, ...], Attributions] | None = None  # Another sentence of it needs no further work.

    def menus(self) -> dict[str, Any]:
        targets = dict.fromkeys(["contrib", *METHODS], SENTENCES)
        return {"targets": targets, "goals": None, "rivals": [], "method": "shapley", "versus": ""}

    def answer(self, request: Any, pulse: Callable[[], None]) -> dict[str, Any]:
        question = self._understood(request)
        place = SENTENCES.index(choose("target", question.target or "", SENTENCES))
        row = self._editor.edited(self._rows.take(np.array([question.row])), question.assignments)
        asked, last = (question.method, str(question.row), *row.values[0]), self._last
        if last is None or last[0] != asked:
            explainer = self._explainer(question.method, None, None)
            explainer.shown = EVERY_ROW
            self._last = last = asked, explainer.explain(row, lambda rows: pulse())
        if place >= len(whole := last[1]):
            raise InputError(f"the answer has only {counted(len(whole), 'sentence')}. Choose an earlier one.")
        result = whole.take(slice(place, place + 1))
        pairs = zip(whole.targets, whole.values.tolist(), strict=True)
        lines = [{"name": text, "now": value, "before": None} for text, value in pairs]
        return {
            "explanation": next(iter(result.records())),
            **chart(result, question.method, lambda: None),
            "outputs": {"are_probabilities": False, "count": len(lines), "lines": lines},
            "examples": None,
            "warnings": [*filter(None, [screening(result)]), *(warning.message for warning in result.warnings)],
            "commands": self._commands(question._replace(target=None, versus=None), row),
        }
