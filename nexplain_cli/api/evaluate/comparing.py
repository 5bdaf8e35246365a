"""The second model of a comparison."""

from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, listed


def comparable(first: Model, second: Model) -> Model:
    """With the first's names, if it has none of its own."""
    if len(second.features) == len(first.features) and first.layout.named:
        second = second.with_names(first.features)
    levels = [{n: each.levels for n, each in model.layout.categories.items()} for model in (first, second)]
    if (first.features, first.layout.members, levels[0]) != (second.features, second.layout.members, levels[1]):
        raise InputError(
            f"{second.files[0]}: must have the same features, levels and groups as the first model, in "
            f"the same order: {listed(first.features, 8)}."
        )
    return second
