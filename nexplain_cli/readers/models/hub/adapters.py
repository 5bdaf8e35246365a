"""A LoRA adapter as peft saves it, read as the model that merging it into its base would give."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import regex

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.errors import InputError, located, quoted
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.published import labels_in
from nexplain_cli.readers.models.hub.repository import HUB_NAME, HubRepository, Repository, repository_at
from nexplain_cli.readers.models.hub.weights import has_weights, refuse_missing
from nexplain_cli.readers.models.weights.safetensors_file import Stored, stored_arrays

CONFIG, WEIGHTS, BASE = "adapter_config.json", "adapter_model.safetensors", "base_model_name_or_path"
# These keys serve only training, or say which arrays there are and how large, as the arrays do themselves.
IDLE = (
    r"(target|exclude)_modules|modules_to_save|layers_(to_transform|pattern)|r|rank_pattern|bias|fan_in_fan_out"
    r"|lora_dropout|inference_mode|peft_version|megatron_core|qalora_group_size|eva_config|runtime_config"
    r"|ensure_weight_tying|(target_)?modules_to_tie"
)
PLAIN_STARTS = (None, True, False, "gaussian", "eva", "orthogonal")  # Others, such as PiSSA, change the base too.
HEADS = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
    "CAUSAL_LM": "ForCausalLM",
    "FEATURE_EXTRACTION": "Model",
}
CLASS_ENDING = re.compile(r"(For[A-Z].*|(LMHead)?Model)$")
FACTOR = re.compile(r"(.+)\.lora_(?:(A)\.weight|embedding_A)")
WORDS = re.compile(r"(.*\.)?(word_embeddings|tok_embeddings|embed_tokens|wte)\.weight")
LAST_LAYER = re.compile(r"(classifier|score)(\.out_proj)?\.weight")
HEAD_ARRAYS = re.compile(r"(classifier|pre_classifier|score|qa_outputs)\..*")
OF_TOKENIZER = re.compile(r"tokenizer.*|vocab\..*|merges\.txt|.*_tokens.*\.json|chat_template.*")
UNEMBEDDING = "lm_head.weight"
WRAPPERS = re.compile(r"^base_model\.model\.|modules_to_save\.(default\.)?")
ORIGINAL = ".original_module."  # in the key of a copy that peft does not use
UNDER = ".base_layer."  # in the key of an array that lies under an adapter
# transformers 5 gives these modules new names, which an adapter keeps, but saves a whole model under the old.
VISION = {"q_proj": "attention.query", "k_proj": "attention.key", "v_proj": "attention.value", "o_proj": "output.dense"}
SAVED_NAMES = {
    "dinov2": VISION,
    "vit": VISION | {"layers": "encoder.layer", "mlp.fc1": "intermediate.dense", "mlp.fc2": "output.dense"},
}
PATTERN_SECONDS = 1


def with_base(repository: Repository) -> Repository:
    """Returns the repository itself, unless it holds an adapter."""
    is_adapter = repository.lists(CONFIG) if repository.find("config.json") else repository.find(CONFIG)
    return Adapted(repository) if is_adapter else repository


class Adapted(Repository):
    """Holds the adapter's own files and, in place of those that it lacks, its base's."""

    def __init__(self, own: Repository) -> None:
        super().__init__(Path())
        self._own, self._settings = own, own.config(CONFIG)
        settings = self._settings
        settings.choice("peft_type", "", {"LORA": None})
        if settings.raw("init_lora_weights") not in PLAIN_STARTS:
            raise settings.error("init_lora_weights", "that changes the base too. Save it after merge_and_unload()")
        self._alpha, self._alphas = settings.get("lora_alpha", 8.0), settings.within("alpha_pattern")
        self._power = 0.5 if settings.get("use_rslora", False) else 1
        self._head = settings.raw("task_type") and settings.choice("task_type", "", HEADS)
        self._class = settings.within("auto_mapping").get("base_model_class", "")
        name, revision = settings.get(BASE, ""), settings.get("revision", "")
        settings.require(**{key: None for key, value in settings.values.items() if value is False})  # These are off.
        settings.refuse_unread(IDLE)
        path = own.find(WEIGHTS) or refuse_missing(own, WEIGHTS, ["adapter_model.bin"])
        arrays = {WRAPPERS.sub("", key): each for key, each in stored_arrays(path).items() if ORIGINAL not in key}
        self._factors = {key: each for key, each in arrays.items() if ".lora_" in key}
        self._whole = {key: each for key, each in arrays.items() if ".lora_" not in key}  # These replace the base's.
        with located(f"its base, {quoted(name)}"):
            self._base = own if own.lists("config.json") and has_weights(own, "") else _base(own, name, revision)
            self._base_config = self._base.config("config.json", required=True)
        self._has_tokenizer = own.lists("tokenizer_config.json")
        self.files |= own.files

    def lists(self, name: str) -> bool:
        return name != CONFIG and any(each.lists(name) for each in self._holders(name))

    def lacks(self, what: str, remedy: str = "Check that its base is whole.") -> InputError:
        return InputError(f"neither it nor its base has {what}. {remedy}")

    def _fetch(self, name: str) -> Path | None:
        return next(filter(None, (each.find(name) for each in self._holders(name))), None)

    def _holders(self, name: str) -> list[Repository]:
        if name.endswith(".onnx"):  # An export would be without the adapter.
            return []
        is_pooling = name == "modules.json" and self._head not in (None, "Model")
        is_own = is_pooling or (self._has_tokenizer and OF_TOKENIZER.fullmatch(name))
        return [self._own] if is_own else [self._own, self._base]

    def config(self, name: str, required: bool = False) -> Config:
        """The adapter may bring another head, other classes and more tokens."""
        config = super().config(name, required)
        if name != "config.json":
            return config
        values: dict[str, Any] = {**config.values, "architectures": [self._class_name(config)]}
        for key, stored in self._whole.items():
            key, rows = _weight_key(key), next(iter(stored.shape), 0)
            if WORDS.fullmatch(key):
                values["vocab_size"] = rows
            if LAST_LAYER.fullmatch(key) and rows != len(labels_in(config).names):
                values |= {"num_labels": rows, "id2label": None, "problem_type": None}
        return Config(name, values)

    def _class_name(self, config: Config) -> str:
        name = str(next(iter(config.get("architectures", list[Any]())), ""))
        if not self._head or (self._head == "ForCausalLM" and name.endswith("LMHeadModel")):
            return self._class or name
        return (CLASS_ENDING.sub("", name) or re.sub("[-_]", "", config.get("model_type", ""))) + self._head

    def adapted(self, stored: dict[str, Stored], renamed: Callable[[str], str]) -> dict[str, Stored]:
        def in_base(key: str) -> str:
            for new, old in SAVED_NAMES.get(self._base_config.raw("model_type"), {}).items():
                key = key.replace(f"{new}.", f"{old}.")
            return renamed(key)

        if self._base_config.raw("architectures") not in (None, [self._class_name(self._base_config)]):
            stored = {key: each for key, each in stored.items() if not HEAD_ARRAYS.fullmatch(key)}
        stored = stored | {in_base(_weight_key(key)): each for key, each in self._whole.items() if UNDER in key}
        # In peft, a tied unembedding shares the base's embedding, but not what the adapter makes of either.
        changed = map(_weight_key, [*self._whole, *self._factors])
        words = next(filter(WORDS.fullmatch, stored), None)
        if words and any(key == UNEMBEDDING or WORDS.fullmatch(key) for key in changed):
            stored.setdefault(UNEMBEDDING, stored[words])
        stored |= {in_base(key): each for key, each in self._whole.items() if UNDER not in key}
        factors = dict(self._factors)
        for match in filter(None, map(FACTOR.fullmatch, self._factors)):
            module, key = match[1], in_base(f"{match[1]}.weight")
            down, up = factors.pop(match[0]), factors.pop(match[0].replace("_A", "_B"), None)
            # peft goes by the module's class, whatever `fan_in_fan_out` says.
            transposes = not match[2] or (self._base_config.raw("model_type") == "gpt2" and ".c_" in module)
            if not up or key not in stored or not _fits(down.shape, up.shape, stored[key].shape, transposes):
                raise InputError(f"its adapter of {quoted(module)} does not fit its base. Check {quoted(BASE)}.")
            scale = self._alpha_of(module) / down.shape[0] ** self._power
            stored[key] = stored[key]._replace(update=partial(_update, down, up, scale, transposes))
        if factors:
            raise InputError(f"the array {quoted(next(iter(factors)))} is no part of a plain LoRA adapter.")
        return stored

    def _alpha_of(self, module: str) -> float:
        for pattern in self._alphas.values:
            try:
                if regex.match(rf"(.*\.)?({pattern})$", module, timeout=PATTERN_SECONDS):
                    return self._alphas.get(pattern, self._alpha)
            except (regex.error, TimeoutError, RecursionError):
                raise self._alphas.error(pattern, "its key is no pattern that can be matched") from None
        return self._alpha


def _base(own: Repository, name: str, revision: str) -> Repository:
    """A folder comes first, as in peft. An adapter from the hub cannot name one."""
    with suppress(OSError, ValueError):  # Not every name can be a path.
        for folder in () if isinstance(own, HubRepository) or not name else (Path(name), own.folder / name):
            if (folder / "config.json").is_file() and not (folder / CONFIG).exists():
                return Repository(folder)
    if not HUB_NAME.fullmatch(address := f"hf:{name}" + f"@{revision}" * bool(revision)):
        raise InputError(f"is neither a model's folder nor a name on the hub. Correct {quoted(BASE)} in {CONFIG}.")
    return repository_at(Path(address))


def _weight_key(key: str) -> str:
    """Returns the key of the base's array that this one replaces or changes."""
    return re.sub(r"\.lora_.*", ".weight", key).replace(UNDER, ".")


def _fits(down: Shape, up: Shape, base: Shape, transposes: bool) -> bool:
    """Tells whether the factors multiply to the base's shape. In a convolution, the second has kernels of one cell."""
    if len(down) < 2 or not down[0] or up[1:] != (down[0], *[1] * (len(down) - 2)):
        return False
    return (up[0], *down[1:]) == (base[::-1] if transposes else base)


def _update(down: Stored, up: Stored, scale: float, transposes: bool) -> Array:
    """Returns what the adapter adds to an array, as a matrix."""
    first, second = (each.read().astype(np.float32).reshape(each.shape[0], -1) for each in (up, down))
    product = (first * scale) @ second
    return product.T if transposes else product
