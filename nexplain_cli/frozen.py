"""Frozen dataclasses that are quick to define."""

from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from typing import Any, ClassVar, dataclass_transform


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
class Frozen:
    """Each subclass is a frozen dataclass whose instances are compared by identity.

    The decorator compiles methods for each class, which would take a sixth of a short run. These classes share theirs.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    __match_args__: ClassVar[tuple[str, ...]]  # the fields that may be given by position
    _own_fields: ClassVar[tuple[Field[Any], ...]]

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        super().__init_subclass__()
        cls.__doc__ = cls.__doc__ or cls.__name__  # The decorator is slow to make one up.
        cls._own_fields = fields(dataclass(init=False, repr=False, eq=False, kw_only=kw_only)(cls))

    def __init__(self, /, *values: Any, **named: Any) -> None:
        own = vars(self)
        if len(values) > len(self.__match_args__):
            raise TypeError(f"{type(self).__name__} got too many arguments")
        own.update(zip(self.__match_args__, values, strict=False))
        for each in self._own_fields:
            if each.name in own:
                continue
            if each.name in named:
                own[each.name] = named.pop(each.name)
            elif each.default is not MISSING:
                own[each.name] = each.default
            elif each.default_factory is not MISSING:
                own[each.name] = each.default_factory()
            else:
                raise TypeError(f"{type(self).__name__} needs the argument {each.name!r}")
        if named:
            raise TypeError(f"{type(self).__name__} got an unknown or repeated argument {next(iter(named))!r}")
        self.__post_init__()

    def __post_init__(self) -> None:
        """Checks the fields."""

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")

    def __repr__(self) -> str:
        shown = (f"{each.name}={getattr(self, each.name)!r}" for each in self._own_fields if each.repr)
        return f"{type(self).__name__}({', '.join(shown)})"
