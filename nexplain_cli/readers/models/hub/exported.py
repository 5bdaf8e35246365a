"""A published model that was exported to ONNX, with its tokenizer or processor and its configs around it."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from nexplain_cli.core.head import TAGGING
from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, quoted
from nexplain_cli.readers.models.hub.published import Published
from nexplain_cli.readers.models.hub.repository import Repository
from nexplain_cli.readers.models.hub.sentences import read_sentences, transformer_folder
from nexplain_cli.readers.models.hub.tokenizers import NO_LIMIT, published_tokenizer
from nexplain_cli.readers.models.images import with_preprocessor_beside
from nexplain_cli.readers.models.lengths import Sides
from nexplain_cli.readers.models.onnx.reader import read_onnx
from nexplain_cli.readers.models.tokenizer import USUAL_LENGTH, with_tokenizer

BUCKET = 16  # each length is translated anew, so texts are padded where a mask allows
COUNT_FROM_PAD = ("roberta", "xlm-roberta", "camembert", "mpnet")
# Padding can change another family's output in spite of the mask, as where it looks for its last token.
IGNORE_PADDING = (*COUNT_FROM_PAD, "bert", "distilbert", "electra", "albert", "deberta", "deberta-v2", "modernbert", "")


def read_exported(
    repository: Repository, path: Path, aux_inputs: Collection[str] = (), image: Sides | None = None
) -> Model:
    """Reads the export with its tokenizer and labels. One that takes no token ids has no use for the tokenizer."""
    sentences, folder = read_sentences(repository), transformer_folder(repository)
    published = Published(repository, config := repository.config(f"{folder}config.json"), folder)
    model = read_onnx(path, aux_inputs, sentences.embedding, image)
    wiring, name = model.schema.wiring, published.class_name
    is_text = wiring is not None and set(wiring.sources.tolist()) <= set(wiring.indices) and not model.schema.named
    has_labels = name.endswith(("ForSequenceClassification", "ForTokenClassification")) or "id2label" in config.values
    if not model.head.declared_task and (has_labels if is_text else image and name.endswith("ForImageClassification")):
        labels = published.labels()
        if len(labels.names) == (model.head.shape[-1] if labels.task == TAGGING else model.network.output_size):
            model = model.with_head(declared_task=labels.task, output_names=labels.names)
    if not is_text:
        return with_preprocessor_beside(model, path)
    is_unknown = name and not model.head.declared_task
    if is_unknown and model.resize and model.resize(BUCKET).network.output_size != model.network.output_size:
        raise InputError(f"its head, {quoted(name)}, gives outputs for each token. Give a classifier, or an encoder.")
    if not repository.lists(f"{folder}tokenizer.json") and repository.lists("onnx/tokenizer.json"):
        published = replace(published, folder="onnx/")
    tokenizer = published_tokenizer(published, sentences, config.count("vocab_size", NO_LIMIT))
    longest, settings = tokenizer.longest if tokenizer.longest < NO_LIMIT else None, tokenizer.settings
    if is_published := "model_type" in config.values:
        unused = 2 * (config.get("model_type", "") in COUNT_FROM_PAD)
        usual = config.count("n_positions", longest + unused if longest else USUAL_LENGTH)
        longest = min(tokenizer.longest, config.count("max_position_embeddings", usual) - unused)
        settings = {**settings, "mask_values": (1.0, 0.0)}
    if is_published or sentences.pools:  # whose positions and pooling start at the first cell
        settings = {**settings, "pads_left": False}
    bucket = BUCKET if config.get("model_type", "") in IGNORE_PADDING else 1
    model = with_tokenizer(model, tokenizer.backend, model.resize, longest, bucket, **settings)
    files, assumptions = (*model.files, *repository.files.values()), (*model.assumptions, *tokenizer.notices)
    return replace(model, files=files, assumptions=assumptions)
