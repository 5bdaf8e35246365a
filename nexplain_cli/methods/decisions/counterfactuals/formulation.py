"""One row's least change as a mixed-integer program, for a model that is piecewise linear in what may change."""

import numpy as np

from nexplain_cli.core.medium import Encoded, Medium
from nexplain_cli.core.wiring import Provenance, follow
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.layer import Layer
from nexplain_cli.engine.layers.arithmetic import Where
from nexplain_cli.engine.layers.discrete import Logic
from nexplain_cli.engine.walks import forward
from nexplain_cli.errors import InputError, quoted
from nexplain_cli.methods.decisions.counterfactuals.piecewise import output_form
from nexplain_cli.methods.decisions.counterfactuals.program import Program, Unprovable
from nexplain_cli.methods.decisions.counterfactuals.space import Space, with_values

MOST_LISTED = 256  # whole values of a column whose preprocessing is curved
FINE_SCALE = 5_000  # whole numbers this fine are left continuous, which can only lower the bound


class Formulation:
    def __init__(self, inputs: Medium, space: Space, row: int, budget: float) -> None:
        self.program, self._inputs, self._space, self._row = Program(budget), inputs, space, row
        self._start, self._straight = self._encoded(space.home[[row]]), _straight_columns(inputs)
        self._shifts: dict[int, Array] = {}  # of the numbers, from their own values
        self._picks: dict[int, tuple[Array, Array]] = {}  # of the others: their values, and which one is taken
        levers = [self._lever(n) for n in np.flatnonzero(space.movable[row]).tolist()]
        if space.most < len(levers):
            self.program.require(*(-moved for *_, moved in levers), at_least=-space.most)
        # A form for each lever's effect would take memory as the cube of their number, so the factors meet once.
        amounts = np.hstack([self.program.padded(each) for each in (np.ones((1, 1)), *(own for own, *_ in levers))])
        points = amounts @ np.vstack([self._start.points, *(effects for _, effects, _ in levers)])
        self._outputs = output_form(self.program, forward(space.goal.network, *self._start), points)

    def require_goal(self, point: Array, margin: float) -> None:
        """A curved goal is replaced by its tangent at `point`, which lets more through."""
        space, owner = self._space, np.array([self._row])
        outputs = space.run(space.changed_rows(point[None], owner))[0]
        if (inequalities := space.goal.inequalities(space.units[self._row], outputs)) is None:
            raise Unprovable("a ceiling on one of several classes' probabilities is not linear")
        leads = self.program.sum(self._outputs @ inequalities[0].T, constant=-inequalities[1] - margin)
        # The solver's tolerances are absolute, so outputs in very small or large units are brought near its own.
        size = abs(leads).max() or 1
        self.program.require(leads * np.clip(size, 1, 1e4) / size)

    def point(self, solution: Array) -> Array:
        space, home = self._space, self._space.home[self._row]
        point = home.copy()
        for lever, form in self._shifts.items():
            shift = solution[: len(form)] @ form[:, 0]
            point[lever] += shift * space.scale[lever] if abs(shift) > 1e-7 else 0
        for lever, (values, form) in self._picks.items():
            taken = solution[: len(form)] @ form
            point[lever] = values[taken.argmax()] if taken.max() > 0.5 else home[lever]
        return space.snapped_points(point[None], np.array([self._row]))[0]

    def _encoded(self, points: Array) -> Encoded:
        return self._inputs.encode(self._space.changed_rows(points, np.full(len(points), self._row)))

    def _effects(self, lever: int, values: Array) -> Array:
        """How the network's inputs move. Preprocessing keeps the columns apart, so these add up."""
        homes = self._space.home[np.full(len(values), self._row)]
        try:
            points, aux_inputs = self._encoded(with_values(homes, np.array([lever]), values))
        except InputError:
            raise Unprovable(f"the preprocessing refuses some values of {self._name(lever)}") from None
        if any((value != self._start.aux_inputs[ref]).any() for ref, value in aux_inputs.items()):
            raise Unprovable(f"{self._name(lever)} also acts as a mask")
        return points.astype(float) - self._start.points

    def _name(self, lever: int) -> str:
        return quoted(self._space.levers[lever].name)

    def _lever(self, lever: int) -> tuple[Array, Array, Array]:
        """A form for the size of each of its moves, their effects on the inputs, and a form for whether it moves."""
        space, row, program = self._space, self._row, self.program
        is_straight = not space.is_choice[lever] and space.levers[lever].columns[0] in self._straight
        if is_straight and space.low[row, lever] < space.high[row, lever]:
            taken, effects, moved = self._number(lever)
        elif (values := space.values_of(row, lever, MOST_LISTED)) is None:
            raise Unprovable(f"the preprocessing of {self._name(lever)} is not linear")
        else:
            values = values[1:] if len(values) > 1 else values
            program.make_room(len(values), self._start.points.size)
            taken = program.variables(np.zeros(len(values)), 1, space.shares(values, row, lever), whole=True)
            self._picks[lever] = values, taken
            effects, moved = self._effects(lever, values), taken.sum(axis=1, keepdims=True)
            program.require(-moved, at_least=-1)
        if space.must_move[row, lever]:
            program.require(moved, at_least=1)
        program.make_room(0, self._start.points.size)
        return taken, effects, moved

    def _number(self, lever: int) -> tuple[Array, Array, Array]:
        space, row, program = self._space, self._row, self.program
        home, low, high = (each[row, lever] for each in (space.home, space.low, space.high))
        scale, is_whole = space.scale[lever], space.whole[lever] and space.scale[lever] < FINE_SCALE
        least, most = (low - home) / scale, (high - home) / scale
        ways = program.variables(0, np.array([most, -least]).clip(0, program.budget), 1)
        self._shifts[lever] = shift = ways @ [[1], [-1]]
        is_free = space.most == len(space.levers) and least <= 0 <= most and not (is_whole and home % 1)
        moved = program.variables(float(is_free), 1, whole=not is_free)
        program.require(shift, -max(least, -program.budget) * moved)
        program.require(-shift, min(most, program.budget) * moved)
        if is_whole:
            base = np.floor(home)
            steps = program.variables(min(low - base, 0), max(high - base, 0), whole=True)
            excess = program.sum(shift * scale, (home - base) * moved, -steps)
            program.require(np.hstack([excess, -excess]))
        ends = self._effects(lever, np.array([low, high]))
        return shift, (ends[1:] - ends[:1]) / (most - least), moved


def _straight_columns(inputs: Medium) -> set[int]:
    """Those that reach the network only scaled and shifted, once they are no gap."""
    schema, graph = inputs.schema, inputs.preprocessing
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
