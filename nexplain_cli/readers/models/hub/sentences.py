"""How an encoder's last states become one vector: by sentence-transformers' modules, or else as their mean."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.choices import SIMILARITIES
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Ref
from nexplain_cli.engine.layers.attention import BARRED
from nexplain_cli.errors import InputError, listed, quoted
from nexplain_cli.readers.models.hub.config import Config, read_json
from nexplain_cli.readers.models.hub.repository import Repository
from nexplain_cli.readers.models.hub.weights import Weights, weights_file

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
# The transformer's settings are in the first of these that exists.
OWN_CONFIGS = [
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
VECTOR = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}


class Step(NamedTuple):
    """A module that comes after the pooling, as a layer of the engine."""

    layer_type: str
    options: dict[str, Any]
    activation: str = "identity"


@dataclass(frozen=True)
class Sentences:
    pools: bool = False  # whether its modules say so
    modes: tuple[str, ...] = ("mean",)
    steps: tuple[tuple[str, Step], ...] = ()
    tokenizer_settings: Mapping[str, Any] = field(default_factory=dict)  # in place of tokenizer_config.json's
    lower_case: bool = False
    prompt: str = ""
    notices: tuple[str, ...] = ()
    similarity: str | None = None

    def embedding(self, builder: GraphBuilder, states: Ref, mask: Ref | None = None) -> Ref:
        """Returns the text's vector. A mask is 1 at the tokens, which come first, and 0 at the padding."""
        names = [f"pooling.{mode}" for mode in self.modes] if len(self.modes) > 1 else ["pooling"]
        parts = [_pooled(builder, states, mask, mode, name) for mode, name in zip(self.modes, names, strict=True)]
        vector = parts[0] if len(parts) == 1 else builder.add("concatenate", parts, "pooling")
        for name, step in self.steps:
            vector = builder.activate(step.activation, builder.add(step.layer_type, [vector], name, **step.options))
        return vector


def transformer_folder(repository: Repository) -> str:
    """Returns the transformer's folder with a slash. Only older models give it one of its own."""
    return next((folder for _, folder in _modules(repository)), "")


def _modules(repository: Repository) -> list[tuple[str, str]]:
    """Returns each module's class, and its folder with a slash."""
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


def read_sentences(repository: Repository) -> Sentences:
    if not (modules := [module for module in _modules(repository) if module[0] != "Dropout"]):
        return Sentences()
    kinds = [kind for kind, _ in modules]
    if kinds[:2] not in (["Transformer"], ["Transformer", "Pooling"]) or not set(kinds[2:]) <= STEPS.keys():
        raise InputError(
            f"its modules are {listed(kinds)}, which is not supported. "
            f"Supported are a Transformer, a Pooling, and then any of {listed(STEPS)}."
        )
    pools = len(modules) > 1
    pooling = repository.config(f"{modules[1][1]}config.json", required=True) if pools else Config("")
    steps = tuple(
        (kind.lower() + (str(number) if kinds.count(kind) > 1 else ""), STEPS[kind](repository, place))
        for number, (kind, place) in enumerate(modules[2:], 2)
    )
    configs = (repository.config(modules[0][1] + name) for name in OWN_CONFIGS)
    own = next((config for config in configs if config.values), Config(""))
    lower_case, settings = own.get("do_lower_case", False), _tokenizer_settings(own)
    task = own.get("transformer_task", "")
    if task == "sequence-classification" and not pools:
        output, name = "logits", "scores"
    else:
        own.require(transformer_task="feature-extraction")
        output, name = "last_hidden_state", "token_embeddings"
    own.require(modality_config={"text": {"method": "forward", "method_output_name": output}}, module_output_name=name)
    own.refuse_unread("unpad_inputs")
    whole = repository.config("config_sentence_transformers.json")
    names = {name: name for name in SIMILARITIES} | {"dot_product": "dot"}
    similarity = whole.choice("similarity_fn_name", "", names) if whole.raw("similarity_fn_name") else None
    prompt, notices = _prompt(whole, pooling)
    return Sentences(pools, _modes(pooling), steps, settings, lower_case, prompt, notices, similarity)


def _tokenizer_settings(own: Config) -> dict[str, Any]:
    """Each of the three places that may give a length overrules the one before."""
    settings = {"model_max_length": own.get("max_seq_length", 0)} if own.raw("max_seq_length") else {}
    settings |= own.within("processor_kwargs").values
    settings |= own.within("tokenizer_args").values
    calls = own.within("processing_kwargs")
    for call in map(calls.within, ("text", "common")):
        settings |= {"model_max_length": call.count("max_length", 1)} if call.raw("max_length") else {}
        call.require(add_special_tokens=True, truncation=call.raw("truncation") is True or "longest_first")
        call.refuse_unread("padding|pad_to_multiple_of")
    calls.refuse_unread("audio|image|video|chat_template")
    return settings


def _modes(pooling: Config) -> tuple[str, ...]:
    flagged = [mode for mode, key in MODES.items() if pooling.get(f"pooling_mode_{key}", False)]
    given = pooling.raw("pooling_mode") or flagged or "mean"
    modes = tuple(map(str, given if isinstance(given, list) else [given]))
    if not set(modes) <= MODES.keys():
        raise pooling.error("pooling_mode", f"that is not supported. Supported are {listed(MODES)}")
    pooling.refuse_unread("(word_)?embedding_dimension")
    return modes


def _prompt(whole: Config, pooling: Config) -> tuple[str, tuple[str, ...]]:
    """Returns the default prompt, or a notice of the others."""
    prompts = {name: str(text or "") for name, text in whole.within("prompts").values.items()}
    default = whole.choice("default_prompt_name", "", prompts) if whole.raw("default_prompt_name") else ""
    # A cross-encoder's activation comes after the logits, which are what is explained.
    whole.refuse_unread("__version__|requirements|model_type|activation_fn|keep_in_fp32_modules")
    is_pooled = pooling.get("include_prompt", True)
    if default:
        pooling.require(include_prompt=True)
    elif offered := listed(quoted(text) for text in prompts.values() if text):
        use = "To use one, start each text with it" if is_pooled else "Its pooling skips prompts, so none can be used"
        return "", (f"It has no default prompt. {use}: {offered}.",)
    return default, ()


def _pooled(builder: GraphBuilder, states: Ref, mask: Ref | None, mode: str, name: str) -> Ref:
    length = builder.shape_of(states)[0]
    if mode == "cls" or (mode == "lasttoken" and mask is None):
        place = np.array([0 if mode == "cls" else length - 1])
        token = builder.add("take", [states], f"{name}.token", indices=place, axis=0)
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
    if mode == "lasttoken":
        following = builder.add("slice", [builder.add("pad", [mask], padding=[[0, 1], [0, 0]])], start=1, axis=0)
        mask = builder.add("add", [mask, builder.add("rescale", [following], factor=np.array([-1.0]))])
    elif mode == "weightedmean":
        mask = builder.add("rescale", [mask], factor=np.arange(1.0, builder.shape_of(mask)[0] + 1)[:, None])
    total = builder.add("sum", [mask], axes=[0], keep_axes=True)
    shares = builder.add("divide", [mask, builder.activate("power:0.5", total) if "sqrt" in mode else total])
    return builder.add("sum", [builder.add("multiply", [states, shares])], name, axes=[0])


def _read_dense(repository: Repository, folder: str) -> Step:
    config = repository.config(f"{folder}config.json", required=True)
    config.require(use_residual=False, **VECTOR)
    weights, units = Weights(weights_file(repository, folder)), config.count("out_features", 0)
    matrix = weights.array("linear.weight", units, config.count("in_features", 0))
    bias = weights.array("linear.bias", units) if config.get("bias", True) else None
    activation = config.choice("activation_function", "torch.nn.modules.activation.Tanh", TORCH_ACTIVATIONS)
    config.refuse_unread()
    weights.refuse_unread()
    return Step("dense", {"weights": matrix, "bias": bias, "layout": "out-in"}, activation)


def _read_normalize(repository: Repository, folder: str) -> Step:
    config = repository.config(f"{folder}config.json") if folder else Config("")
    config.require(**VECTOR)
    config.refuse_unread()
    return Step("l2_norm", {})


STEPS: dict[str, Callable[[Repository, str], Step]] = {"Dense": _read_dense, "Normalize": _read_normalize}
