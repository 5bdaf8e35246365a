"""The page's counterfactuals: what may be aimed at, and the answers for a row as it is edited."""

from collections.abc import Callable, Sequence
from typing import Any

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError, option
from nexplain_cli.methods.decisions.counterfactuals.finder import CounterfactualFinder
from nexplain_cli.options.commands import CounterfactualOptions
from nexplain_cli.readers.recourse import read_recourse
from nexplain_cli.render.tables.decisions import constraints_in_words

COUNT, PROOF_SECONDS, MOST_GOALS = 3, 2.0, 1000


def goals(model: Model) -> dict[str, Any] | None:
    if not model.medium.has_free_columns or model.task in ("encoder", "autoencoder"):
        return None
    head = model.head
    return {
        "names": head.classes[:MOST_GOALS],
        "are_classes": head.has_logits,
        "has_default": head.task == "classifier",
        "recourse": constraints_in_words(model.recourse.to_record()),
        "frozen": model.recourse.freeze,
    }


def least_changes(
    model: Model, reference: RowStore, is_training: bool, row: Rows, request: Any, pulse: Callable[[], None]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the answers, and the options with which `counterfactual` asks the same."""
    to, target, frozen = _understood(request)
    asked = {"to": to, "target": target, "freeze": tuple(frozen), "count": COUNT}
    try:
        options = CounterfactualOptions.of(asked, proof_seconds=PROOF_SECONDS)
        finder = CounterfactualFinder(model, reference, is_training, options, read_recourse(options, model.schema))
    except InputError as error:
        raise InputError(str(error).replace(option("freeze"), "locking")) from None
    finder.pulse = pulse
    [found] = finder.answers(row)
    answers = [
        answer._asdict() | {"changes": [[name, *change] for name, change in answer.changes.items()]}
        for answer in found.counterfactuals
        if answer.changes
    ]
    return {"goal": found.goal, "answers": answers, "verdict": found.verdict}, asked


def _understood(request: Any) -> tuple[str | None, str | None, Sequence[str]]:
    match request:
        case {"to": str() | None as to, "target": str() | None as target, "freeze": list(frozen)} if all(
            isinstance(name, str) for name in frozen
        ):
            return to, target, frozen
    raise InputError("expected a goal with 'to', 'target' and 'freeze'.")
