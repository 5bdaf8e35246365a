"""Reading a Hugging Face model: its config's `model_type` chooses the family."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from nexplain_cli.core.model import Model
from nexplain_cli.errors import listed, located
from nexplain_cli.readers.models.hub.families import bert, dinov2, distilbert, mpnet, resnet, roberta, timm, vit
from nexplain_cli.readers.models.hub.published import Published
from nexplain_cli.readers.models.hub.repository import Repository, repository_at
from nexplain_cli.readers.models.hub.sentences import listed_modules
from nexplain_cli.readers.models.hub.text import read_text_model
from nexplain_cli.readers.models.hub.weights import find_weights, no_weights
from nexplain_cli.readers.models.preprocessors import PREPROCESSOR, size_beside, with_preprocessor_beside
from nexplain_cli.readers.models.weights.bare import Hints

FAMILIES: dict[str, Callable[[Published], Model]] = {
    "bert": partial(read_text_model, bert.bert),
    "distilbert": partial(read_text_model, distilbert.distilbert),
    "mpnet": partial(read_text_model, mpnet.mpnet),
    "roberta": partial(read_text_model, roberta.roberta),
    "xlm-roberta": partial(read_text_model, roberta.xlm_roberta),
    "resnet": resnet.read_resnet,
    "vit": vit.read_vit,
    "dinov2": dinov2.read_dinov2,
    "timm_wrapper": timm.read_timm,
}


def read_published(path: Path, hints: Hints) -> Model:
    with located(path):
        hints.refuse()
        repository = repository_at(path)
        model = _read(repository).in_dtype("float32")
    unchecked = f"The hub cannot be reached, so the model is taken to have no {listed(repository.unchecked)}."
    assumptions = (*model.assumptions, *[unchecked] * bool(repository.unchecked))
    return replace(model, files=tuple(repository.files.values()), assumptions=assumptions)


def _read(repository: Repository) -> Model:
    # Older sentence-transformers keep the transformer in a folder of its own.
    modules = [] if repository.find("config.json") else listed_modules(repository)
    folder = modules[0][1] if modules else ""
    config = repository.config(f"{folder}config.json", required=True)
    # timm's own configs name no type.
    read_family = config.choice("model_type", "timm_wrapper" if "architecture" in config.values else "", FAMILIES)
    if read_family is timm.read_timm:
        timm.check_architecture(config)  # before its weights are fetched
    config.require(auto_map=None, quantization_config=None, pruned_heads=None)
    if not (weights_file := find_weights(repository, folder)):
        if not (exported := repository.find("onnx/model.onnx") or repository.find("model.onnx")):
            raise no_weights(repository, folder)
        from nexplain_cli.readers.models.hub.exported import read_exported

        is_of_images = repository.find(PREPROCESSOR)
        model = read_exported(repository, exported, image=size_beside(exported))
        return with_preprocessor_beside(model, exported) if is_of_images and model.layout.medium != "text" else model
    return read_family(Published(repository, config, weights_file, folder))
