"""One row's least change as a mixed-integer program, for a model that is piecewise linear in what may change."""

import numpy as np

from nexplain_cli.core.medium import Encoded, Medium
from nexplain_cli.core.wiring import Provenance, follow
from nexplain_cli.engine.arrays import Array, flat, shaped
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.layer import Affine, Layer
from nexplain_cli.engine.layers.activations import Elementwise
from nexplain_cli.engine.layers.arithmetic import Divide, Product, Where
from nexplain_cli.engine.layers.discrete import Logic
from nexplain_cli.engine.layers.pooling import MaxPool
from nexplain_cli.engine.walks import Trace, forward
from nexplain_cli.errors import InputError, quoted
from nexplain_cli.methods.decisions.counterfactuals.program import Program, Unprovable
from nexplain_cli.methods.decisions.counterfactuals.space import Space, with_values

MOST_LISTED = 256  # whole values of a column whose preprocessing is curved
FINE_SCALE = 5_000  # whole numbers this fine are left continuous, which can only lower the bound
CURVED_CEILING = "a ceiling on one of several classes' probabilities is not linear"


class Formulation:
    def __init__(self, medium: Medium, space: Space, row: int, budget: float) -> None:
        self.program, self._medium, self._space, self._row = Program(budget), medium, space, row
        self._start, self._straight = self._encoded(space.original[[row]]), _straight_columns(medium)
        self._shifts: dict[int, Array] = {}  # of the numbers, from their own values
        self._choices: dict[int, tuple[Array, Array]] = {}  # of the others, and gaps: values, and which one is taken
        features = [self._feature(n) for n in np.flatnonzero(space.movable[row]).tolist()]
        self._require_ties()
        if space.most < len(features):
            self.program.require(*(-moved for *_, moved in features), at_least=-space.most)
        # A form for each feature's effect would take memory as the cube of their number, so the factors meet once.
        amounts = np.hstack([self.program.padded(each) for each in (np.ones((1, 1)), *(own for own, *_ in features))])
        points = amounts @ np.vstack([self._start.points, *(effects for _, effects, _ in features)])
        self._outputs = _output_form(self.program, forward(space.goal.network, *self._start), points)

    def require_goal(self, point: Array, margin: float) -> None:
        """A curved goal is replaced by its tangent at `point`, which lets more through."""
        space, owner = self._space, np.array([self._row])
        outputs = space.run(space.changed_rows(point[None], owner))[0]
        if (inequalities := space.goal.inequalities(space.units[self._row], outputs)) is None:
            raise Unprovable(CURVED_CEILING)
        leads = self.program.sum(self._outputs @ inequalities[0].T, constant=-inequalities[1] - margin)
        # The solver's tolerances are absolute, so outputs in very small or large units are brought near its own.
        size = abs(leads).max() or 1
        self.program.require(leads * np.clip(size, 1, 1e4) / size)

    def point(self, solution: Array) -> Array:
        space, original = self._space, self._space.original[self._row]
        point = original.copy()
        for feature, (values, form) in self._choices.items():
            taken = solution[: len(form)] @ form
            point[feature] = values[taken.argmax()] if taken.max() > 0.5 else original[feature]
        for feature, form in self._shifts.items():
            shift = solution[: len(form)] @ form[:, 0]
            point[feature] += shift * space.scale[feature] if abs(shift) > 1e-7 else 0
        return space.snapped_points(point[None], np.array([self._row]))[0]

    def _require_ties(self) -> None:
        """Each level excludes those of another factor with which it would create a lacking pair."""
        space, row, program = self._space, self._row, self.program
        if not space.tied:
            return
        ids, forms = [], []  # for each factor: its own level, then the others; and whether each is taken
        for factor, own in enumerate(space.own_ids[row]):
            values, taken = self._choices.get(space.tied.get(factor, -1), (np.empty(0), np.empty((1, 0))))
            ids.append(np.append(own, space.ties.ids(factor, values)))
            forms.append(np.hstack([program.sum(-taken.sum(axis=1, keepdims=True), constant=1), program.padded(taken)]))
        every, is_new = np.concatenate(ids), np.concatenate([each != each[0] for each in ids])
        taken, size = np.hstack(forms), 0
        for levels, form in zip(ids, forms, strict=True):
            clash = space.ties.lacking[np.ix_(levels, every)] & ((levels != levels[0])[:, None] | is_new)
            used = clash.any(axis=0)
            program.make_room(0, size := size + int(used.sum()))
            program.require(-form @ clash[:, used], -taken[:, used], at_least=-1)

    def _encoded(self, points: Array) -> Encoded:
        return self._medium.encode(self._space.changed_rows(points, np.full(len(points), self._row)))

    def _effects(self, feature: int, values: Array) -> Array:
        """Returns how the network's inputs move at each value. Columns stay apart, so these effects add up."""
        originals = self._space.original[np.full(len(values), self._row)]
        try:
            points, aux_inputs = self._encoded(with_values(originals, np.array([feature]), values))
        except InputError:
            raise Unprovable(f"the preprocessing refuses some values of {self._name(feature)}") from None
        if any((value != self._start.aux_inputs[ref]).any() for ref, value in aux_inputs.items()):
            raise Unprovable(f"{self._name(feature)} also acts as a mask")
        return points.astype(float) - self._start.points

    def _name(self, feature: int) -> str:
        return quoted(self._space.features[feature].name)

    def _feature(self, feature: int) -> tuple[Array, Array, Array]:
        """Returns a form for the size of each move, their effects on the inputs, and a form for whether it moves."""
        space, row, program = self._space, self._row, self.program
        is_straight = not space.is_choice[feature] and space.features[feature].columns[0] in self._straight
        if is_straight and space.low[row, feature] < space.high[row, feature]:
            taken, effects, moved = self._number(feature)
        elif (values := space.values_of(row, feature, MOST_LISTED)) is None:
            raise Unprovable(f"the preprocessing of {self._name(feature)} is not linear")
        else:
            values = values[1:] if len(values) > 1 else values
            program.make_room(len(values), self._start.points.size)
            taken = program.variables(np.zeros(len(values)), 1, space.shares(values, row, feature), whole=True)
            self._choices[feature] = values, taken
            effects, moved = self._effects(feature, values), taken.sum(axis=1, keepdims=True)
            program.require(-moved, at_least=-1)
        if space.must_move[row, feature]:
            program.require(moved, at_least=1)
        program.make_room(0, self._start.points.size)
        return taken, effects, moved

    def _number(self, feature: int) -> tuple[Array, Array, Array]:
        space, row, program = self._space, self._row, self.program
        original, low, high = (each[row, feature] for each in (space.original, space.low, space.high))
        scale, is_whole = space.scale[feature], space.whole[feature] and space.scale[feature] < FINE_SCALE
        least, most = (low - original) / scale, (high - original) / scale
        ways = program.variables(0, np.array([most, -least]).clip(0, program.budget), 1)
        self._shifts[feature] = shift = ways @ [[1], [-1]]
        is_gap = space.is_gap[row, feature]
        is_free = (
            space.most == len(space.features) and least <= 0 <= most and not (is_gap or (is_whole and original % 1))
        )
        moved = program.variables(float(is_free), 1, is_gap * space.cost[feature], whole=not is_free)
        program.require(shift, -max(least, -program.budget) * moved)
        program.require(-shift, min(most, program.budget) * moved)
        if is_whole:
            base = np.floor(original)
            steps = program.variables(min(low - base, 0), max(high - base, 0), whole=True)
            excess = program.sum(shift * scale, (original - base) * moved, -steps)
            program.require(np.hstack([excess, -excess]))
        ends = self._effects(feature, np.array([low, high]))
        slope = (ends[1:] - ends[:1]) / (most - least)
        if not is_gap:
            return shift, slope, moved
        # Filling a gap is a jump of its own, from the model's fill to the median, and clears any indicator.
        self._choices[feature] = (median := space.nearest[row, [feature]]), moved
        effects = np.vstack([slope, self._effects(feature, median)])
        return np.hstack([program.padded(shift), program.padded(moved)]), effects, moved


def _straight_columns(medium: Medium) -> set[int]:
    """Returns the columns that reach the network only scaled and shifted, unless they hold a gap."""
    schema, graph = medium.schema, medium.preprocessing
    if graph is None:
        return set(range(len(schema.columns)))
    start = Provenance.raw(graph)
    cells = follow(graph, start)
    for ref in graph.order:
        node = graph.nodes[ref]
        if _tests_for_gaps(node.layer):
            start[ref] = Provenance(*np.zeros((5, *node.layer.shape)))
        elif _only_fills_gaps(graph, ref):
            start[ref] = cells[node.inputs[2]]
        else:
            continue
        cells = follow(graph, start, stop=start)
    scored, *aux_inputs = (cells[ref] for ref in graph.outputs.values())
    units = np.concatenate([scored.unit[scored.base != graph.source], *(each.unit.ravel() for each in aux_inputs)])
    return set(range(len(schema.columns))) - set(schema.unit_columns[units[units > 0].astype(np.intp) - 1].tolist())


def _only_fills_gaps(graph: Graph, ref: int) -> bool:
    node = graph.nodes[ref]
    if not isinstance(node.layer, Where):
        return False
    test = graph.nodes[node.inputs[0]]
    return _tests_for_gaps(test.layer) and test.inputs == node.inputs[2:] and test.layer.shape == node.layer.shape


def _tests_for_gaps(layer: Layer) -> bool:
    return isinstance(layer, Logic) and layer.function == "is_missing"


def _output_form(program: Program, trace: Trace, points: Array) -> Array:
    """Returns the network's outputs as a form, with a binary variable for each kink that a change can reach.

    `points` is the form of the network's inputs, and `trace` a pass on the unchanged row.
    """
    graph = trace.graph
    forms = {ref: value.astype(float) for ref, value in trace.values.items() if ref not in graph.varying}
    forms[graph.source] = shaped(points, graph.input_shape)
    for ref in (ref for ref in graph.order if ref in graph.varying):
        node, layer = graph.nodes[ref], graph.layer(ref)
        program.make_room(0, graph.row_cost)
        if (form := _after(program, layer, [program.padded(forms[source]) for source in node.inputs])) is None:
            raise Unprovable(f"{layer.kind} in layer {quoted(node.name)} is not piecewise linear")
        forms[ref] = shaped(form, layer.shape)
    return flat(forms[graph.output])


def _after(program: Program, layer: Layer, sources: list[Array]) -> Array | None:
    moves = [bool(source[1:].any()) for source in sources]
    with np.errstate(all="ignore"):
        constant = np.array(layer.forward(*(source[:1] for source in sources)), float)
    if not any(moves):
        return constant
    if isinstance(layer, Affine):
        return np.concatenate([constant, layer.linear(*(source[1:] for source in sources))])
    if isinstance(layer, Where) and not moves[0]:
        return np.concatenate([constant, layer.forward(sources[0][:1], sources[1][1:], sources[2][1:])])
    if isinstance(layer, Product | Divide) and layer.degree(*moves) == 1:
        factors = (source[1:] if moving else source[:1] for source, moving in zip(sources, moves, strict=True))
        return np.concatenate([constant, layer.forward(*factors)])
    if isinstance(layer, Elementwise) and layer.formula.straight:
        return _kinked(program, layer, flat(sources[0]))
    return _highest(program, layer, sources[0]) if isinstance(layer, MaxPool) else None


def _kinked(program: Program, layer: Elementwise, form: Array) -> Array:
    """Returns the activation as its first straight piece, plus a ReLU for each kink."""
    kinks = np.unique(layer.kinks or [0.0]).astype(float)
    knots = np.array([kinks[0] - 1, *kinks, kinks[-1] + 1])
    values = layer.forward(knots)
    slopes = np.diff(values) / np.diff(knots)
    bends = zip(np.diff(slopes), kinks, strict=True)
    terms = [bend * _relu(program, program.sum(form, constant=-kink)) for bend, kink in bends if bend]
    return program.sum(slopes[0] * form, *terms, constant=values[0] - slopes[0] * knots[0])


def _highest(program: Program, layer: MaxPool, form: Array) -> Array:
    places = np.arange(float(form[0].size)).reshape(1, *form.shape[1:])
    members = flat(layer.over.members(places, -1)[0]).astype(np.intp)
    first, *others = np.where(members < 0, members.max(axis=0), members)  # padding repeats a real member
    best = flat(form)[:, first]
    for other in others:
        best = program.sum(best, _relu(program, program.sum(flat(form)[:, other], -best)))
    return best


def _relu(program: Program, form: Array) -> Array:
    low, high = program.bounds(form)
    result, unsure = form * (low >= 0), (low < 0) & (high > 0)
    if not unsure.any():
        return result
    program.make_room(2 * int(unsure.sum()), form.shape[1])
    # In units of its own span, so that the solver's tolerances mean the same for every unit.
    width = (high - low)[unsure]
    sums, low, high = form[:, unsure] / width, low[unsure] / width, high[unsure] / width
    below, above = sums * (high > 0.5), program.sum(sums, constant=-low) * high
    output = program.variables(0, high)
    program.enclose(below, above)
    is_on = program.variables(0 * high, 1, whole=True)
    program.require(output, -sums)
    program.require(-output, is_on * high)
    program.require(-output, sums, is_on * low, at_least=low)
    result = program.padded(result)
    result[:, unsure] = program.padded(output * width)
    return result
