"""How each method carries a multiplier back through each family of layers."""

from collections.abc import Mapping
from typing import TypeVar

from nexplain_cli.engine.layer import Layer
from nexplain_cli.errors import InputError

Entry = TypeVar("Entry")


def rule_for(table: Mapping[type, Entry], layer: Layer, method: str, remedy: str) -> Entry:
    """Returns the rule of the layer's nearest family. A layer without one is refused, and never given its gradient."""
    for family in type(layer).__mro__:
        if family in table:
            return table[family]
    raise InputError(f"{method} has no rule for {layer.kind}. {remedy}")
