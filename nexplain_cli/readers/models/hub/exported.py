"""A model of text that was exported to ONNX, with its tokenizer and configs around it."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from nexplain_cli.core.model import Model
from nexplain_cli.readers.models.hub.published import Published
from nexplain_cli.readers.models.hub.repository import Repository
from nexplain_cli.readers.models.hub.sentences import read_sentences
from nexplain_cli.readers.models.hub.tokenizers import published_tokenizer
from nexplain_cli.readers.models.lengths import Sides
from nexplain_cli.readers.models.onnx.reader import read_onnx
from nexplain_cli.readers.models.padding import USUAL_LENGTH
from nexplain_cli.readers.models.tokenizer import with_tokenizer

BUCKET = 16  # each length is translated anew, so texts are padded where a mask allows
COUNT_FROM_PAD = ("roberta", "xlm-roberta", "camembert", "mpnet")


def read_exported(repository: Repository, path: Path, held: Collection[str] = (), image: Sides | None = None) -> Model:
    """One that takes no token ids is left as it is, since the tokenizer is then another model's."""
    sentences = read_sentences(repository)
    model = read_onnx(path, held, sentences.embedding, image)
    wiring = model.layout.wiring
    if wiring is None or not set(wiring.sources.tolist()) <= set(wiring.indices) or model.layout.named:
        return model
    config = repository.config("config.json")
    tokenizer, longest = published_tokenizer(repository, "", "", sentences)
    if is_published := "model_type" in config.values:
        unused = 2 * (config.get("model_type", "") in COUNT_FROM_PAD)
        positions = config.count("max_position_embeddings", longest + unused if longest else USUAL_LENGTH) - unused
        longest = min(longest or positions, positions)
    if any(str(name).endswith("ForSequenceClassification") for name in config.get("architectures", list[object]())):
        labels = Published(repository, config, path).labels()
        if len(labels.names) == model.network.output_size:
            model = model.with_head(declared_task=labels.task, output_names=labels.names)
    model = with_tokenizer(model, tokenizer, model.resize, longest, BUCKET, is_published)
    if is_published or sentences.has_modules:  # whose positions and pooling start at the first cell
        model = model.with_inputs(pads_left=False)
    files, assumptions = (*model.files, *repository.files.values()), (*model.assumptions, *sentences.notices)
    return replace(model.with_inputs(prompt=sentences.prompt), files=files, assumptions=assumptions)
