"""A live language model as a black box. Its logits stand for its states, so its unembedding changes nothing."""

import copy
import inspect
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from nexplain_cli.core.head import LANGUAGE_MODEL
from nexplain_cli.core.model import Model
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Node
from nexplain_cli.engine.layers.arithmetic import rescale
from nexplain_cli.engine.layers.discrete import Opaque
from nexplain_cli.errors import InputError
from nexplain_cli.media.chat import ChatTemplate
from nexplain_cli.media.prompt import PromptMedium
from nexplain_cli.media.table import TableMedium
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.generation import decoding_in
from nexplain_cli.readers.models.hub.tokenizers import NO_LIMIT
from nexplain_cli.readers.models.live.black_box.call import NAME, ONE_AT_A_TIME, ONLY_CALLED
from nexplain_cli.readers.models.live.black_box.modules import precision_of, run, unwrapped
from nexplain_cli.readers.models.live.example import cause_of
from nexplain_cli.readers.tables.frames import as_array


@dataclass(eq=False)
class NextLogits:
    """Gives the logits after each of a text's last tokens, as (last, vocabulary)."""

    live: Any
    read: tuple[list[int], Any] = ([], None)  # the last text, with the model's own cache of it

    def __call__(self, ids: list[int], last: int) -> Array:
        takes = inspect.signature(unwrapped(self.live).forward).parameters
        # An answer grows by a token at a time. PEFT's virtual tokens would be added at each step.
        is_prompt_tuned = getattr(getattr(self.live, "active_peft_config", None), "is_prompt_learning", False)
        caches = last == 1 and "past_key_values" in takes and not is_prompt_tuned
        options: dict[str, Any] = {"logits_to_keep": last} if "logits_to_keep" in takes else {}
        with ONE_AT_A_TIME:
            (earlier, cache), self.read = self.read, ([], None)
            goes_on = caches and cache is not None and ids[:-1] == earlier
            options |= {"past_key_values": cache} if goes_on else {}
            given, mask = np.array([ids[-1:] if goes_on else ids]), np.ones((1, len(ids)), int)
            try:
                found = run(self.live, input_ids=given, attention_mask=mask, use_cache=caches, **options)
            except Exception as error:  # the model's own code may raise anything
                raise InputError(f"the black box failed ({cause_of(error)}).") from error
            self.read = ids, found.get("past_key_values") if caches else None
        return as_array(found["logits"][0, -last:].float())


def of_language_model(live: Any, tokenizer: Any, longest: int | None) -> Model:
    if (backend := copy.deepcopy(getattr(tokenizer, "backend_tokenizer", None))) is None:
        raise InputError("its tokenizer does not tell where a token lies in its text. Give a fast tokenizer.")
    backend.no_truncation()
    backend.no_padding()
    decoding = decoding_in(Config("its generation_config", live.generation_config.to_dict()))
    next_logits = NextLogits(live)
    shape = next_logits([0], 1).shape
    builder = GraphBuilder((1,))
    builder.copy(Node(NAME, Opaque(NAME, shape, next_logits, precision_of(live)), ()), [0])
    source = template.get("default") if isinstance(template := tokenizer.chat_template, dict) else template
    medium = PromptMedium(
        Schema.of_texts(),
        tokenizer=backend,
        tokens=TableMedium(Schema.numbered((1,))),
        roles=("ids",),
        unembedding=rescale(shape[1:]),
        decoding=decoding,
        template=ChatTemplate(source, tokenizer.special_tokens_map) if template else None,
        longest=longest or NO_LIMIT,
        bos_id=getattr(live.config.get_text_config(), "bos_token_id", None),
    )
    model = Model.of(builder.build(), medium).with_head(declared_task=LANGUAGE_MODEL, output_names=("answer",))
    notices = (*decoding.notices, ONLY_CALLED)
    return replace(model, resize=partial(_at_length, model), assumptions=notices, settings={"black_box": True})


def _at_length(model: Model, length: int) -> Model:
    """Returns the one model for every length, since only its decoder is ever run."""
    return model
