"""The order in which the layers of a bare weight file run, told from their names and shapes."""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

from nexplain_cli.errors import InputError, listed, option, quoted
from nexplain_cli.readers.models.weights.bare_keys import AS_YAML, Module, natural_order

EARLY = {"input", "in", "first", "stem", "embed", "embedding", "encoder", "enc", "features", "backbone", "body"}
LATE = {"output", "out", "last", "final", "head", "decoder", "dec", "classifier", "regressor", "logits"}
MOST_TRIED = 20_000


def put_in_order(modules: Sequence[Module], layout: str, order_is_lost: bool) -> tuple[list[Module], list[str]]:
    """The modules in running order, and a notice wherever that order was inferred."""
    families: dict[tuple[str, ...], list[Module]] = {}
    for module in sorted(modules, key=lambda module: natural_order(" ".join(map(str, module.order)))):
        families.setdefault(module.words, []).append(module)
    if len(families) == 1:
        ordered, reason = next(iter(families.values())), "of their numbers"
        if order_is_lost or ordered == list(modules):
            return ordered, []
    else:
        loose = [module for family in families.values() if all(each.is_norm for each in family) for module in family]
        if order_is_lost:
            chained = [family for family in families.values() if family[0] not in loose]
            ordered, reason = by_shapes(chained, layout), "that their shapes and names show"
        else:
            ordered, reason = [module for module in modules if module not in loose], "saved"
        for norm in loose:
            ordered.insert(_place_of(norm, ordered, layout, () if order_is_lost else modules), norm)
    return ordered, [order_notice(ordered, reason)]


def order_notice(ordered: Sequence[Module], reason: str) -> str:
    return f"Taking the layers in the order {reason}: {_names(ordered)} (a YAML model can set another)."


def by_shapes(families: list[list[Module]], layout: str) -> list[Module]:
    chains = [chain for chain in islice(_chains(families, layout), MOST_TRIED) if chain]
    if not chains:
        raise InputError(f"its layers do not chain in any order, read as {layout}. Check {option('layout')}. {AS_YAML}")
    if len(chains) == 1:
        return chains[0]
    by_words = [chain for chain in chains if all(_stage(a) <= _stage(b) for a, b in pairwise(chain))]
    by_numbers = [chain for chain in by_words if all(() < a.numbers < b.numbers for a, b in pairwise(chain))]
    if len(likely := by_numbers or by_words) != 1:
        raise InputError(
            f"the file does not keep the order of its layers, and more than one fits: {_names(chains[0])}; or "
            f"{_names(chains[1])}. {AS_YAML}"
        )
    return likely[0]


def _chains(families: list[list[Module]], layout: str) -> Iterator[list[Module] | None]:
    """Every interleaving of the families whose shapes chain; None for each step of the search, to bound it."""
    stack: list[tuple[list[Module], tuple[int, ...]]] = [([], (0,) * len(families))]
    while stack:
        chain, used = stack.pop()
        yield chain if len(chain) == sum(map(len, families)) else None
        for n, family in enumerate(families):
            if used[n] < len(family) and (not chain or chain[-1].sizes(layout)[1] == family[used[n]].sizes(layout)[0]):
                stack.append(([*chain, family[used[n]]], (*used[:n], used[n] + 1, *used[n + 1 :])))


def _stage(module: Module) -> int:
    """An encoder's `out` still runs before a decoder's `input`, so the first telling word counts."""
    return next((1 if word in LATE else -1 for word in module.words if word in EARLY | LATE), 0)


def _place_of(norm: Module, ordered: list[Module], layout: str, saved: Sequence[Module]) -> int:
    """For a norm that is named apart from the dense layers, as bn1 is from fc1."""
    size = norm.sizes(layout)[0]
    places = [n + 1 for n, module in enumerate(ordered) if not module.is_norm and module.sizes(layout)[1] == size]
    numbered = [place for place in places if norm.numbers and ordered[place - 1].numbers == norm.numbers]
    places += [0] * (not ordered or ordered[0].sizes(layout)[0] == size)
    before = saved[: saved.index(norm)] if saved else ()
    as_saved = [ordered.index(before[-1]) + 1] if before and before[-1] in ordered else [0] * bool(saved and not before)
    for candidates in (numbered, places, [place for place in as_saved if place in places]):
        if len(candidates) == 1:
            return candidates[0]
    raise InputError(f"cannot tell which layer {quoted(norm.name or norm.key)} follows. {AS_YAML}")


def _names(modules: Sequence[Module]) -> str:
    return listed((module.name or module.key for module in modules), 8)
