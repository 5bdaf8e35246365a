"""`Frozen` classes behave as those of the standard decorator do."""

from dataclasses import FrozenInstanceError, dataclass, field, replace

import pytest

from nexplain_cli.frozen import Frozen


class Ours(Frozen):
    first: int
    second: int = 2
    items: list = field(default_factory=list, repr=False)


class OurChild(Ours, kw_only=True):
    named: int


@dataclass(frozen=True, eq=False)
class Standard:
    first: int
    second: int = 2
    items: list = field(default_factory=list, repr=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class StandardChild(Standard):
    named: int


@pytest.mark.parametrize("values", [(), (1,), (1, 3), (1, 3, [4]), (1, 3, [4], 5)])
@pytest.mark.parametrize("named", [{}, {"first": 6}, {"named": 7}, {"named": 7, "second": 8}, {"other": 9}])
@pytest.mark.parametrize(("ours", "standard"), [(Ours, Standard), (OurChild, StandardChild)])
def test_the_same_arguments_are_taken(ours, standard, values, named):
    try:
        expected = standard(*values, **named)
    except TypeError:
        with pytest.raises(TypeError):
            ours(*values, **named)
    else:
        found = ours(*values, **named)
        assert vars(found) == vars(expected)
        assert repr(found).partition("(")[2] == repr(expected).partition("(")[2]


def test_it_is_changed_only_by_copying():
    first = Ours(1)
    with pytest.raises(FrozenInstanceError):
        first.second = 3
    assert (replace(first, second=3).second, first.second) == (3, 2)
    assert first != Ours(1) and first.items is not Ours(1).items
