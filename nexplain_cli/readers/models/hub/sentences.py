"""How an encoder's last states become one vector: by sentence-transformers' modules, or else as their mean."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Ref
from nexplain_cli.engine.layers.attention import BARRED
from nexplain_cli.errors import InputError, listed, quoted
from nexplain_cli.readers.models.hub.config import Config, read_json
from nexplain_cli.readers.models.hub.repository import Repository
from nexplain_cli.readers.models.hub.weights import Weights, find_weights, no_weights

Step = Callable[[GraphBuilder, Ref, str], Ref]  # takes the vector so far, and a name for its layer
# Each mode's older key, in the order in which several are joined.
MODES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
TORCH_ACTIVATIONS = {
    "torch.nn.modules.linear.Identity": "identity",
    **{f"torch.nn.modules.activation.{name}": name.lower() for name in ("Tanh", "ReLU", "GELU", "Sigmoid", "SiLU")},
}


@dataclass(frozen=True)
class Sentences:
    has_modules: bool = False
    modes: tuple[str, ...] = ("mean",)
    steps: tuple[tuple[str, Step], ...] = ()
    longest: int = 0  # if it says
    lower_case: bool = False
    prompt: str = ""
    notices: tuple[str, ...] = ()

    def embedding(self, builder: GraphBuilder, states: Ref, mask: Ref | None = None) -> Ref:
        """A mask is 1 at the tokens, which come first, and 0 at the padding."""
        names = [f"pooling.{mode}" for mode in self.modes] if len(self.modes) > 1 else ["pooling"]
        parts = [_pooled(builder, states, mask, mode, name) for mode, name in zip(self.modes, names, strict=True)]
        vector = parts[0] if len(parts) == 1 else builder.add("concatenate", parts, "pooling")
        for name, step in self.steps:
            vector = step(builder, vector, name)
        return vector


def listed_modules(repository: Repository) -> list[tuple[str, str]]:
    """Each one's class, and its folder with a slash."""
    if not (path := repository.find("modules.json")):
        return []
    if not isinstance(entries := read_json(path, "modules.json"), list):
        raise InputError("modules.json: expected a list of modules. Save or download it again.")
    modules = []
    for entry in (Config("modules.json", each) for each in entries):
        kind, folder = entry.get("type", ""), entry.get("path", "")
        is_standard = kind.startswith("sentence_transformers.")
        modules.append((kind.rpartition(".")[2] if is_standard else kind, folder and f"{folder}/"))
    return modules


def read_sentences(repository: Repository, folder: str = "") -> Sentences:
    modules = [module for module in listed_modules(repository) if module[0] != "Dropout"]
    kinds = [kind for kind, _ in modules]
    if kinds in ([], ["Transformer"]):
        return Sentences()
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= STEPS.keys():
        raise InputError(
            f"its modules are {listed(kinds)}, which is not supported. "
            f"Supported are a Transformer, a Pooling, and then any of {listed(STEPS)}."
        )
    pooling = repository.config(f"{modules[1][1]}config.json", required=True)
    steps = tuple(
        (kind.lower() + (str(number) if kinds.count(kind) > 1 else ""), STEPS[kind](repository, place))
        for number, (kind, place) in enumerate(modules[2:], 2)
    )
    own, whole = map(repository.config, (f"{folder}sentence_bert_config.json", "config_sentence_transformers.json"))
    whole.require(truncate_dim=None)
    prompt, notices = _prompt(whole)
    if prompt:
        pooling.require(include_prompt=True)
    longest, lower_case = own.get("max_seq_length", 0), own.get("do_lower_case", False)
    return Sentences(True, _modes(pooling), steps, longest, lower_case, prompt, notices)


def _modes(pooling: Config) -> tuple[str, ...]:
    flagged = [mode for mode, key in MODES.items() if pooling.get(f"pooling_mode_{key}", False)]
    given = pooling.values.get("pooling_mode") or flagged or "mean"
    modes = tuple(map(str, given if isinstance(given, list) else [given]))
    if not set(modes) <= MODES.keys():
        raise pooling.error("pooling_mode", f"that is not supported. Supported are {listed(MODES)}")
    return modes


def _prompt(config: Config) -> tuple[str, tuple[str, ...]]:
    prompts = {name: str(text or "") for name, text in config.get("prompts", dict[str, object]()).items()}
    if config.get("default_prompt_name", ""):
        return config.choice("default_prompt_name", "", prompts), ()
    offered = listed(quoted(text) for text in prompts.values() if text)
    return "", (f"It has no default prompt. To use one, start each text with it: {offered}.",) if offered else ()


def _pooled(builder: GraphBuilder, states: Ref, mask: Ref | None, mode: str, name: str) -> Ref:
    length = builder.shape_of(states)[0]
    if mode == "cls" or (mode == "lasttoken" and mask is None):
        token = builder.add(
            "take", [states], f"{name}.token", indices=np.array([0 if mode == "cls" else length - 1]), axis=0
        )
        return builder.add("sum", [token], name, axes=[0])
    if mask is not None:
        return _pooled_under_mask(builder, states, builder.reshaped(mask, (length, 1)), mode, name)
    if mode in ("mean", "max"):
        return builder.add("global_max_pool" if mode == "max" else "global_average_pool", [states], name, axes=[0])
    places = np.arange(1.0, length + 1)[:, None]
    shares = places / places.sum() if mode == "weightedmean" else np.array([length**-0.5])
    return builder.add("sum", [builder.add("rescale", [states], f"{name}.shares", factor=shares)], name, axes=[0])


def _pooled_under_mask(builder: GraphBuilder, states: Ref, mask: Ref, mode: str, name: str) -> Ref:
    if mode == "max":
        barred = builder.add("rescale", [mask], factor=np.array([BARRED]), offset=np.array([-BARRED]))
        return builder.add("global_max_pool", [builder.add("add", [states, barred])], name, axes=[0])
    if mode != "mean":
        raise InputError(f"{quoted(mode)} pooling is not supported for an ONNX file. Give the model's safetensors.")
    shares = builder.add("divide", [mask, builder.add("sum", [mask], axes=[0], keep_axes=True)])
    return builder.add("sum", [builder.add("multiply", [states, shares])], name, axes=[0])


def _read_dense(repository: Repository, folder: str) -> Step:
    config = repository.config(f"{folder}config.json", required=True)
    config.require(use_residual=False, module_input_name="sentence_embedding", module_output_name="sentence_embedding")
    if not (path := find_weights(repository, folder)):
        raise no_weights(repository, folder)
    weights, units = Weights(path), config.count("out_features", 0)
    matrix = weights.array("linear.weight", units, config.count("in_features", 0))
    bias = weights.array("linear.bias", units) if config.get("bias", True) else None
    activation = config.choice("activation_function", "torch.nn.modules.activation.Tanh", TORCH_ACTIVATIONS)
    return partial(_dense, matrix, bias, activation)


def _dense(matrix: Array, bias: Array | None, activation: str, builder: GraphBuilder, vector: Ref, name: str) -> Ref:
    return builder.activate(
        activation, builder.add("dense", [vector], name, weights=matrix, bias=bias, layout="out-in")
    )


def _normalise(builder: GraphBuilder, vector: Ref, name: str) -> Ref:
    return builder.add("l2_norm", [vector], name)


STEPS: dict[str, Callable[[Repository, str], Step]] = {"Dense": _read_dense, "Normalize": lambda *_: _normalise}
