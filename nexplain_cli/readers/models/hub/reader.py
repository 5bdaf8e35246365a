"""Reading a Hugging Face model: its config's `model_type` chooses the family."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, located
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.families import bert, dinov2, distilbert, mpnet, resnet, roberta, timm, vit
from nexplain_cli.readers.models.hub.published import Published
from nexplain_cli.readers.models.hub.repository import Repository, repository_at
from nexplain_cli.readers.models.hub.sentences import transformer_folder
from nexplain_cli.readers.models.hub.text import read_text_model
from nexplain_cli.readers.models.hub.weights import has_weights
from nexplain_cli.readers.models.preprocessors import PREPROCESSOR, size_beside, with_preprocessor_beside
from nexplain_cli.readers.models.weights.bare import Hints

TEXT_FAMILIES: dict[str, Callable[[Published], Model]] = {
    "bert": partial(read_text_model, bert.bert),
    "distilbert": partial(read_text_model, distilbert.distilbert),
    "mpnet": partial(read_text_model, mpnet.mpnet),
    "roberta": partial(read_text_model, roberta.roberta),
    "xlm-roberta": partial(read_text_model, roberta.xlm_roberta),
}
IMAGE_FAMILIES: dict[str, Callable[[Published], Model]] = {
    "resnet": resnet.read_resnet,
    "vit": vit.read_vit,
    "dinov2": dinov2.read_dinov2,
    "timm_wrapper": timm.read_timm,
}
FAMILIES = TEXT_FAMILIES | IMAGE_FAMILIES


def read_published(path: Path, hints: Hints) -> Model:
    with located(path):
        hints.refuse()
        repository = repository_at(path)
        model = _read(repository).in_dtype("float32")
    return replace(model, files=tuple(dict.fromkeys((*repository.files.values(), *model.files))))


def _read(repository: Repository) -> Model:
    is_of_images = _model_type(repository.config("config.json")) in IMAGE_FAMILIES
    folder = "" if is_of_images else transformer_folder(repository)
    config = repository.config(f"{folder}config.json", required=True)
    published, model_type = Published(repository, config, folder), _model_type(config)
    head = "ForImageClassification" if is_of_images else "ForSequenceClassification"
    if model_type in FAMILIES:
        published.refuse_other_heads(head)
    if model_type not in FAMILIES or not has_weights(repository, folder):
        for name in (f"{folder}onnx/model.onnx", f"{folder}model.onnx"):
            if path := repository.find(name):
                return _read_onnx(repository, name, path)
    read_family = config.choice("model_type", model_type, FAMILIES)
    config.require(
        auto_map=None, quantization_config=None, pruned_heads=None, is_causal=False, transformers_weights=None
    )
    if repository.lists(f"{folder}adapter_config.json"):  # transformers would apply it
        raise InputError("it has an adapter, in adapter_config.json. Merge that with merge_and_unload(), and save it.")
    model = read_family(published)
    return replace(model, assumptions=(*model.assumptions, *published.account(head, model.task == "encoder")))


def _model_type(config: Config) -> str:
    """timm's own configs name none."""
    return config.get("model_type", "timm_wrapper" if "architecture" in config.values else "")


def _read_onnx(repository: Repository, name: str, path: Path) -> Model:
    from nexplain_cli.readers.models.hub.exported import read_exported

    for beside in (f"{name}_data", f"{name}.data", PREPROCESSOR):  # these are read by their place
        repository.find(beside)
    model = read_exported(repository.whole(), path, image=size_beside(path))
    return model if model.schema.kind == "text" else with_preprocessor_beside(model, path)
