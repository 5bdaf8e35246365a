"""The gate for retrieval: answers must rest on their context, and on the passage that is expected to give them.

It takes an answer's log-probability with parts of the context deleted, so nothing is estimated.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.checks.explanation_rules import Judge
from nexplain_cli.core.answering import Reply, answering
from nexplain_cli.core.diagnostics import ROWS_LISTED
from nexplain_cli.core.generation import Decoder
from nexplain_cli.core.head import LANGUAGE_MODEL
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.findings import Offenders, Verdict
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, option, quoted
from nexplain_cli.methods.answers.targets import LogProbability
from nexplain_cli.methods.cost import Progress

CAUSES = {
    "empty": "no answer or no context",
    "missing": "a context that lacks the passage",
    "ungrounded": "an answer that does not rest on its context",
    "elsewhere": "an answer that rests on another passage",
}


class Grounding(NamedTuple):
    min_support: float  # the share of an answer's surprise without its context that the context must remove
    min_drop: float  # the least that this may be, in log-probability
    max_violated: float
    passage: tuple[str, int] | None  # the name of its column, and its place among the rows' `groups`


def grounded(model: Model, rows: RowStore, rule: Grounding, progress: Progress) -> Judge:
    if model.task != LANGUAGE_MODEL:
        raise InputError(f"it judges a language model's answers, and this is a {model.task} model. Use another rule.")
    if model.settings.get("hold") != model.features[0]:
        raise InputError(
            "it deletes each row's context, and holds its question. Name those two columns, the question first, "
            f"with {option('text_column')}, and leave out {option('hold')}."
        )
    for block in rows:
        answering(model).sequences(block)  # This refuses a prompt that is too long.
    if not any(row.values[0, 1].strip() for row in _each(rows)):
        raise InputError(f"every {quoted(model.features[1])} is empty, so there is nothing to judge. Give contexts.")
    if rule.passage and not any(_finds(row, rule) for row in _each(rows)):
        raise InputError(
            f"no context holds its row's {quoted(rule.passage[0])}, so there is nothing to judge. "
            "Give each passage as it is written in the context."
        )

    def run() -> Verdict:
        decoder, offenders, causes, listed = Decoder(model), Offenders(), Counter[str](), list[dict[str, Any]]()
        for done, row in enumerate(_each(rows)):
            progress("judging answers", done, len(rows))
            if cause := (found := _judged(model, row, rule, decoder))["cause"]:
                offenders.add(row.numbers)
                causes[cause] += 1
                listed += [found] * (len(listed) < ROWS_LISTED)
        share, whole = offenders.count / len(rows), counted(len(rows), "row")
        faults = "; ".join(f"{causes[key]:,} of {whole} with {text}" for key, text in CAUSES.items() if causes[key])
        fine = "every answer rests on its context" + ", and on its passage where one is given" * bool(rule.passage)
        passed, details = share <= rule.max_violated, {"answers": listed}
        return Verdict(passed, share, rule.max_violated, "share", faults or fine, offenders, details=details)

    return run


def _each(rows: RowStore) -> Iterator[Rows]:
    return (row for block in rows for row in block.split(1))


def _judged(model: Model, row: Rows, rule: Grounding, decoder: Decoder) -> dict[str, Any]:
    """Returns the row's answer, its log-probabilities, and the cause of its failure or None."""
    medium = answering(model)
    ids, parts = medium.answer(row, decoder), medium.divided(row).parts
    found = {"row": int(row.numbers[0]), "answer": medium.decoded(ids), "cause": None}
    if not ids or not parts:
        return found | {"cause": "empty"}
    absent = {"log_probability": np.zeros(len(parts), bool), "without_context": np.ones(len(parts), bool)}
    if _passage(row, rule):
        starts, ends = (np.array([part.place[key] for part in parts]) for key in ("start", "end"))
        if not (spans := _finds(row, rule)):
            return found | {"cause": "missing"}
        within = np.any([(starts < end) & (start < ends) for start, end in spans], axis=0)
        absent |= {"passage_alone": ~within, "without_passage": within}
    values = _log_probabilities(model.with_medium(reply=Reply(tuple(ids), decoder)), row, np.array([*absent.values()]))
    whole, bare, *by_passage = values.tolist()
    found |= dict(zip(absent, values.tolist(), strict=True))
    if whole - bare < max(rule.min_drop, rule.min_support * -bare):
        return found | {"cause": "ungrounded"}
    # This holds just when the passage has a larger Shapley value than all the rest, in a game of those two players.
    return found if not by_passage or by_passage[0] > by_passage[1] else found | {"cause": "elsewhere"}


def _log_probabilities(model: Model, row: Rows, absent: Array) -> Array:
    return LogProbability(model).outputs_of(model.medium.without(row, absent)).sum(axis=1)


def _passage(row: Rows, rule: Grounding) -> list[str]:
    """Returns the words of the row's expected passage, if it has one."""
    return row.groups[0, rule.passage[1]].split() if rule.passage and row.groups is not None else []


def _finds(row: Rows, rule: Grounding) -> list[tuple[int, int]]:
    """Returns each place of the passage in the context, whatever its spaces and letter case."""
    pattern = r"\s+".join(map(re.escape, _passage(row, rule)))
    return [match.span() for match in re.finditer(pattern, row.values[0, 1], re.IGNORECASE) if match[0]]
