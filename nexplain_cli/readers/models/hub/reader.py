"""Reading a Hugging Face model: its config's `model_type` chooses the family."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, listed, located
from nexplain_cli.readers.models.hub.adapters import with_base
from nexplain_cli.readers.models.hub.clip import read_clip
from nexplain_cli.readers.models.hub.config import UNSUPPORTED, Config
from nexplain_cli.readers.models.hub.families import FAMILIES
from nexplain_cli.readers.models.hub.family import Family
from nexplain_cli.readers.models.hub.images import read_resnet, read_timm, read_vision_transformer
from nexplain_cli.readers.models.hub.published import Published
from nexplain_cli.readers.models.hub.repository import Repository, repository_at
from nexplain_cli.readers.models.hub.sentences import transformer_folder
from nexplain_cli.readers.models.hub.text import read_language_model, read_text_model
from nexplain_cli.readers.models.hub.weights import has_weights
from nexplain_cli.readers.models.images import PREPROCESSOR, size_beside
from nexplain_cli.readers.models.weights.bare import Hints

OWN_READERS = {"resnet": read_resnet, "timm_wrapper": read_timm, "clip": read_clip}  # All are of images.
MODEL_TYPES: dict[str, Family | Callable[[Published], Model]] = {**FAMILIES, **OWN_READERS}
OF_IMAGES = {*OWN_READERS, *(name for name, family in FAMILIES.items() if family.patch)}
DECODERS = {name for name, family in FAMILIES.items() if family.causal}


def read_published(path: Path, hints: Hints) -> Model:
    with located(path):
        hints.refuse()
        repository = with_base(repository_at(path))
        model = _read(repository).in_dtype("float32")
    return replace(model, files=tuple(dict.fromkeys((*repository.files.values(), *model.files))))


def _read(repository: Repository) -> Model:
    is_of_images = _model_type(repository.config("config.json")) in OF_IMAGES
    folder = "" if is_of_images else transformer_folder(repository)
    config = repository.config(f"{folder}config.json", required=True)
    published, model_type = Published(repository, config, folder), _model_type(config)
    writes = published.language_head if model_type in DECODERS else None
    head = writes or ("ForImageClassification" if is_of_images else published.token_head or "ForSequenceClassification")
    if model_type in MODEL_TYPES:
        published.refuse_other_heads(head)
    if model_type not in MODEL_TYPES or not has_weights(repository, folder):
        for name in (f"{folder}onnx/model.onnx", f"{folder}model.onnx"):
            if path := repository.find(name):
                return _read_onnx(repository, name, path)
    if (family := MODEL_TYPES.get(model_type)) is None:
        raise config.error("model_type", f"{UNSUPPORTED}. Files are read of {listed(MODEL_TYPES, len(MODEL_TYPES))}")
    config.require(auto_map=None, quantization_config=None, pruned_heads=None, transformers_weights=None)
    if repository.lists(f"{folder}adapter_config.json"):  # transformers would apply it
        raise InputError("its adapter lies in a module's folder. Merge it with merge_and_unload(), and save it.")
    if isinstance(family, Family):
        read = read_language_model if writes else read_vision_transformer if is_of_images else read_text_model
        model = read(family.configured(config), published)
    else:
        model = family(published)
    return replace(model, assumptions=(*model.assumptions, *published.account(head, model.task == "encoder")))


def _model_type(config: Config) -> str:
    """Returns the config's `model_type`, which timm's own configs leave out."""
    return config.get("model_type", "timm_wrapper" if "architecture" in config.values else "")


def _read_onnx(repository: Repository, name: str, path: Path) -> Model:
    from nexplain_cli.readers.models.hub.exported import read_exported

    for beside in (f"{name}_data", f"{name}.data", PREPROCESSOR):  # these are read by their place
        repository.find(beside)
    return read_exported(repository.whole(), path, image=size_beside(path))
