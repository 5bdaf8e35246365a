"""Each explanation's principal reasons: the features that most raise its target."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from nexplain_cli.core.results.attributions import Attributions


def principal_reasons(block: "Attributions", most: int) -> list[list[dict[str, Any]]]:
    """Largest first. A score that is only rounding is no reason. Groups of features, and parts, have no `input`."""
    schema, wording = block.metadata.schema, block.metadata.schema.wording
    order = np.argsort(-block.scores, axis=1, kind="stable")[:, :most]
    scores = np.take_along_axis(block.scores, order, axis=1)
    rounding = 8 * np.finfo(scores.dtype).eps * abs(block.scores).sum(axis=1, keepdims=True)

    def reason(row: int, feature: int, score: float) -> dict[str, Any]:
        if block.row_parts is not None:
            return {"feature": block.row_parts[row][feature].name, "score": score, "input": None}
        name, columns = schema.members[feature]
        value = schema.written(columns[0], block.inputs.item(row, columns[0])) if len(columns) == 1 else None
        text = {"text": wording.get((block.targets[row], name))} if wording else {}
        return {"feature": name, "score": score, "input": value, **text}

    lines = zip(order.tolist(), scores.tolist(), (scores > rounding).sum(axis=1).tolist(), strict=True)
    return [
        [reason(row, feature, score) for feature, score in zip(features[:count], own, strict=False)]
        for row, (features, own, count) in enumerate(lines)
    ]
