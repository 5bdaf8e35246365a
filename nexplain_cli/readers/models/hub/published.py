"""What a family is given, and what its config says of the model's head."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nexplain_cli.core.head import EXTRACTIVE, TAGGING
from nexplain_cli.errors import InputError, quoted
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.repository import Repository
from nexplain_cli.readers.models.hub.weights import Weights, weights_file

PROBLEMS = {
    "single_label_classification": "classifier",
    "multi_label_classification": "multilabel",
    "regression": "regression",
}
TOKEN_HEADS = {"ForTokenClassification": TAGGING, "ForQuestionAnswering": EXTRACTIVE}
LANGUAGE_HEADS = ("ForCausalLM", "LMHeadModel")
HEADLESS = ("Model", "ForMaskedLM", "ForPreTraining")
NAMES_A_HEAD = re.compile(r"For[A-Z]|HeadModel$|Backbone$")
# These keys of config.json serve only training, generation, other heads or the record.
IDLE = (
    r"_.*|.*(dropout|_version|_token_ids?|dtype|attn_implementation).*|output_(attentions|hidden_states|past)"
    r"|initializer_(range|factor)|(layerscale|logit_scale_init)_value|drop_path_rate|gradient_checkpointing"
    r"|return_dict|torchscript|tie_(word_embeddings|weights_)|is_encoder_decoder|sinusoidal_pos_embds|use_mask_token"
    r"|label2id|id2label|num_labels|problem_type|finetuning_task|task_specific_params|tokenizer_class"
    r"|sentence_transformers|sbert_ce_default_activation_function|directionality|pooler_(.*size|num_.*|type|act)"
    r"|stage_names|out_(features|indices)|apply_layernorm|reshape_hidden_states|encoder_stride"
    r"|.*_pdrop|summary_.*|transformers\.js_config|chunk_size_feed_forward|use_cache"
)


class Labels(NamedTuple):
    names: tuple[str, ...]
    task: str


@dataclass(frozen=True)
class Published:
    repository: Repository
    config: Config
    folder: str = ""  # of the config and the weights within the repository, with its slash
    opened: list[Weights] = field(default_factory=list)

    def weights(self, *prefixes: str, folder: str | None = None) -> Weights:
        """Fetches the weights, so a reader calls it after all that it can refuse without them."""
        path = weights_file(self.repository, self.folder if folder is None else folder)
        self.opened.append(Weights(path, prefixes, self.repository))
        return self.opened[-1]

    @property
    def class_name(self) -> str:
        return str(next(iter(self.config.get("architectures", list[Any]())), ""))

    @property
    def token_head(self) -> str | None:
        """The ending of its class's name, if that head has outputs for each token."""
        return next(filter(self.class_name.endswith, TOKEN_HEADS), None)

    @property
    def language_head(self) -> str | None:
        """The ending of its class's name, if it writes text."""
        return next((end for end in LANGUAGE_HEADS if self.class_name.endswith(end) and end not in self.headless), None)

    @property
    def headless(self) -> tuple[str, ...]:
        """The endings of an encoder's class. A sentence encoder may keep that of the language model it came from."""
        return HEADLESS + LANGUAGE_HEADS * self.repository.lists("modules.json")

    def refuse_other_heads(self, head: str) -> None:
        """Refuses a head by its class's name, since its arrays may look like a classifier's."""
        if NAMES_A_HEAD.search(name := self.class_name) and not name.endswith((head, *self.headless[1:])):
            raise InputError(f"its head, {quoted(name)}, is not supported. Give a model {head}, or an encoder.")

    def account(self, head: str, is_encoder: bool) -> tuple[str, ...]:
        """Once the model is built, refuses arrays that nothing read, and returns notices of what was assumed."""
        for weights in self.opened:
            weights.refuse_unread()
        name, family = self.class_name, re.sub("[-_]", "", self.config.get("model_type", ""))
        is_standard = not name or name.lower() in [family + ending.lower() for ending in (head, *self.headless)]
        kind = "an encoder" if is_encoder else f"a model {head}"
        notice = f"The code of its class, {quoted(name)}, is not read. By its arrays, it is taken to be {kind}."
        return (*[notice] * (not is_standard), *self.config.name_unread(IDLE))

    def labels(self) -> Labels:
        if (task := TOKEN_HEADS.get(self.token_head or "")) == EXTRACTIVE:
            return Labels(("start", "end"), EXTRACTIVE)
        labels = labels_in(self.config)
        return labels._replace(task=task or labels.task)


def labels_in(config: Config) -> Labels:
    by_number = config.get("id2label", dict[str, Any]())
    count = len(by_number) or config.count("num_labels", 2)
    if by_number and set(by_number) != set(map(str, range(count))):
        raise config.error("id2label", "its keys must count from 0")
    names = [str(by_number.get(str(number), f"LABEL_{number}")) for number in range(count)]
    usual = "regression" if count == 1 else "single_label_classification"
    return Labels(distinct(names), config.choice("problem_type", usual, PROBLEMS))


def distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Returns the names, with their numbers added to those that repeat: ImageNet has two cranes."""
    uses = Counter(name.casefold() for name in names)
    return tuple(name if uses[name.casefold()] == 1 else f"{name} ({n})" for n, name in enumerate(names))
