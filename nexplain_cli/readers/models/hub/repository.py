"""A model's files, in a folder or on the hub. Only those that are asked for by name are fetched."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from nexplain_cli.errors import InputError, import_extra, quoted
from nexplain_cli.readers.file_kinds import is_on_hub
from nexplain_cli.readers.models.hub.config import Config, read_json
from nexplain_cli.readers.models.weights.safetensors_file import Stored

HUB_NAME = re.compile(r"hf:((?:\w[\w.-]*/)?\w[\w.-]*)(?:@(\w[\w./-]*))?", re.ASCII)


def repository_at(path: Path) -> "Repository":
    if not is_on_hub(path):
        return Repository(path)
    if not (match := HUB_NAME.fullmatch(path.as_posix())) or ".." in match[0]:
        raise InputError("expected hf:OWNER/NAME or hf:OWNER/NAME@REVISION, as in the model's address on the hub.")
    return HubRepository(match[1], match[2])


class Repository:
    """A model's files in a folder, by names that have forward slashes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: dict[str, Path] = {}  # those found so far

    def whole(self) -> "Repository":
        """Returns the folder above, where this one is only its export. Exporters copy some of the files, not all."""
        above = Repository(self.folder.absolute().parent)
        marks = ["modules.json", "tokenizer.json", "tokenizer_config.json", "config.json"]
        if self.folder.absolute().name != "onnx":  # a config above it may then be another model's
            marks = marks[:1] if self.lists("tokenizer_config.json") else marks[:2]
        return max(self, above, key=lambda each: [each.lists(mark) for mark in marks])

    def find(self, name: str) -> Path | None:
        """Returns the file's path, or None if it is known to be absent."""
        if PurePosixPath(name).is_absolute() or ".." in name or re.search(r"[\\:\0]", name):
            raise InputError(f"it names {quoted(name)}, which is outside its folder. Keep its files together.")
        if path := self.files.get(name) or self._fetch(name):
            self.files[name] = path
        return path

    def file(self, name: str) -> Path:
        if path := self.find(name):
            return path
        raise self.lacks(name)

    def lists(self, name: str) -> bool:
        """Returns whether the file is known to be there, without fetching it."""
        return (self.folder / name).is_file()

    def lacks(self, what: str, remedy: str = "Give the folder that save_pretrained wrote, whole.") -> InputError:
        return InputError(f"has no {what}. {remedy}")

    def config(self, name: str, required: bool = False) -> Config:
        path = self.file(name) if required else self.find(name)
        return Config(name, read_json(path, name) if path else {})

    def adapted(self, stored: dict[str, Stored], renamed: Callable[[str], str]) -> dict[str, Stored]:
        """Returns the model's arrays as an adapter changes them. `renamed` gives the key here for one in a file."""
        return stored

    def _fetch(self, name: str) -> Path | None:
        return self.folder / name if self.lists(name) else None


class HubRepository(Repository):
    """The client's cache comes first, and a commit's list of files is kept beside it, so a second run asks nothing."""

    def __init__(self, name: str, revision: str | None) -> None:
        super().__init__(Path())
        self._name, self._revision = name, revision

    def whole(self) -> Repository:
        return self

    def lists(self, name: str) -> bool:
        return name in (self._listing or ()) or isinstance(self._cached(name), str)

    def lacks(self, what: str, remedy: str = "Check the name, and that transformers saved the model.") -> InputError:
        return super().lacks(what, remedy)

    @property
    def _hub(self) -> Any:
        return import_extra("huggingface_hub", "text")

    def _cached(self, name: str) -> object:
        """Returns its path, the client's mark of a file that does not exist, or None if neither is known."""
        return self._hub.try_to_load_from_cache(self._name, name, revision=self._revision)

    def _fetch(self, name: str) -> Path | None:
        found = self._cached(name)
        if found is None and (not self.files or self._listing is None or name in self._listing):
            found = self._download(name)
        if not isinstance(found, str):
            return None
        self._revision = Path(found).parents[name.count("/")].name  # the commit, so that all files are of one
        return Path(found)

    @cached_property
    def _listing(self) -> list[str] | None:
        """The commit's files, or None if they cannot be listed. The commit is known once a file has been found."""
        kept = None
        with suppress(OSError, ValueError):  # the cache may be read-only
            kept = self._hub.cached_assets_path("nexplain", self._name, "files") / f"{self._revision}.json"
            return json.loads(kept.read_bytes())
        with suppress(Exception):  # newer clients keep the list of a model that was downloaded whole
            return [file.path for file in self._hub.get_cached_repo_tree(self._name, revision=self._revision)]
        names = None
        with suppress(Exception), _without_retry_log():
            names = self._hub.list_repo_files(self._name, revision=self._revision)
            if kept:
                kept.write_text(json.dumps(names))
        return names

    def _download(self, name: str) -> str | None:
        """Returns the file's path, or None if the hub answers that there is none. The client retries by itself."""
        errors = import_extra("huggingface_hub.errors", "text")
        try:
            with _without_retry_log():
                return self._hub.hf_hub_download(self._name, name, revision=self._revision)
        except errors.GatedRepoError:
            raise InputError("is gated. Accept its terms on its page at the hub, and set HF_TOKEN.") from None
        except errors.RevisionNotFoundError:
            raise InputError("the model has no such revision. Give a branch, tag or commit after the @.") from None
        except Exception as error:  # the client passes on those of whichever HTTP library it uses
            responses = (getattr(each, "response", None) for each in (error, error.__cause__))
            status = next((response.status_code for response in responses if response is not None), None)
            if isinstance(error, errors.RepositoryNotFoundError) or (status in (401, 403) and not self.files):
                raise InputError(
                    "the hub has no such model. Check the name or, if it is private, set HF_TOKEN."
                ) from None
            if status == 404 and not (self.files and self.lists(name)):
                return None
            if status is None and isinstance(error, errors.LocalEntryNotFoundError):
                raise InputError(
                    f"the hub cannot be reached, and the cache has no {name}, which the model may need. "
                    "Check the network and HF_HUB_OFFLINE, or give a folder that holds the whole model."
                ) from None
            cause = f"status {status}" if status else " ".join(str(error).split())[:200]
            raise InputError(f"{name} could not be downloaded ({cause}). Run the command again.") from None


@contextmanager
def _without_retry_log() -> Iterator[None]:
    """Silences the client's log of retries, so that a failure is one message."""
    level = (log := logging.getLogger("huggingface_hub")).level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
