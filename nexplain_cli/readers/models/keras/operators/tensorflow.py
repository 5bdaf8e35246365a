"""The TensorFlow functions that Keras 2 saves as layers, restated as the operations of Keras 3."""

from typing import Any, NamedTuple

from nexplain_cli.errors import quoted
from nexplain_cli.readers.models.keras.nodes import Node
from nexplain_cli.readers.models.keras.refusals import unsupported


class Function(NamedTuple):
    kind: str
    operands: str = ""  # after the first, which is saved without a keyword
    options: tuple[tuple[str, str, Any], ...] = ()  # TensorFlow's name, Keras's, and the default


AXIS = ("axis", "axis", None)
FILL = ("constant_values", "constant_values", 0)
REDUCING = (AXIS, ("keepdims", "keepdims", False))
UNARY = "negative exp log log1p sqrt square abs sin cos tanh sigmoid softplus relu relu6 selu silu elu softsign"
BINARY = "add subtract multiply divide maximum minimum equal not_equal less less_equal greater greater_equal"
FUNCTIONS = {
    **{name: Function(name.title()) for name in f"{UNARY} identity".split()},
    **{name: Function(name.title().replace("_", ""), "y") for name in f"{BINARY} logical_and logical_or".split()},
    **{f"reduce_{name}": Function(name.title(), "", REDUCING) for name in ("sum", "mean", "max", "min", "any", "all")},
    "truediv": Function("Divide", "y"),
    "pow": Function("Power", "y"),
    "is_nan": Function("Isnan"),
    "logical_not": Function("LogicalNot"),
    "where": Function("Where", "x y"),
    "getitem": Function("GetItem", "slice_spec"),
    "matmul": Function("Matmul", "b", (("transpose_a", "transpose_a", False), ("transpose_b", "transpose_b", False))),
    "cast": Function("Cast", "", (("dtype", "dtype", None),)),
    "concat": Function("Concatenate", "", (AXIS,)),
    "stack": Function("Stack", "", (("axis", "axis", 0),)),
    "split": Function("Split", "", (("num_or_size_splits", "sizes", None), ("axis", "axis", 0))),
    "reshape": Function("Reshape", "", (("shape", "newshape", None),)),
    "transpose": Function("Transpose", "", (("perm", "axes", None),)),
    "pad": Function("Pad", "", (("paddings", "pad_width", None), ("mode", "mode", "constant"), FILL)),
    "expand_dims": Function("ExpandDims", "", (AXIS,)),
    "squeeze": Function("Squeeze", "", (AXIS,)),
    "clip_by_value": Function("Clip", "", (("clip_value_min", "x_min", None), ("clip_value_max", "x_max", None))),
    "l2_normalize": Function("Normalize", "", (AXIS, ("epsilon", "squared_epsilon", 1e-12))),
    "softmax": Function("Softmax", "", (("axis", "axis", -1),)),
    "log_softmax": Function("LogSoftmax", "", (("axis", "axis", -1),)),
    "gelu": Function("Gelu", "", (("approximate", "approximate", False),)),
    "leaky_relu": Function("LeakyRelu", "", (("alpha", "negative_slope", 0.2),)),
}


def restated(name: str, node: Node) -> tuple[str, dict[str, Any], Node]:
    """The operation, its options, and its call."""
    module, _, last = name.removeprefix("compat.v1.").rpartition(".")
    # The first version's `where` chooses whole rows.
    if module not in ("", "math", "nn", "linalg", "__operators__") or last not in FUNCTIONS or "v1.where" in name:
        raise unsupported(f"the operator {quoted(name)}")
    function, keywords = FUNCTIONS[last], dict(node.keywords)
    operands = [keywords.pop(key) for key in function.operands.split()]
    given = {own: keywords.pop(key, None) for key, own, _ in function.options}
    options = {own: default if given[own] is None else given[own] for _, own, default in function.options}
    return function.kind, options, Node([*node.arguments, *operands], keywords)
