"""A model's files, in a folder or on the hub. Only those that are asked for by name are fetched."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any

from nexplain_cli.errors import InputError, import_extra, quoted
from nexplain_cli.readers.models.hub.config import Config, read_json
from nexplain_cli.readers.models.kinds import is_on_hub

HUB_NAME = re.compile(r"hf:((?:\w[\w.-]*/)?\w[\w.-]*)(?:@(\w[\w./-]*))?", re.ASCII)


def repository_at(path: Path) -> "Repository":
    if not is_on_hub(path):
        return Repository(path)
    if not (match := HUB_NAME.fullmatch(path.as_posix())) or ".." in match[0]:
        raise InputError("expected hf:OWNER/NAME or hf:OWNER/NAME@REVISION, as in the model's address on the hub.")
    return HubRepository(match[1], match[2])


class Repository:
    """A folder. Names have forward slashes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.files: dict[str, Path] = {}  # those found so far
        self.unchecked: list[str] = []  # those that may exist, but cannot be fetched

    def find(self, name: str) -> Path | None:
        if PurePosixPath(name).is_absolute() or ".." in name or re.search(r"[\\:\0]", name):
            raise InputError(f"it names {quoted(name)}, which is outside its folder. Keep its files together.")
        if path := self.files.get(name) or self._fetch(name):
            self.files[name] = path
        return path

    def file(self, name: str) -> Path:
        if path := self.find(name):
            return path
        raise self.lacks(name)

    def has(self, name: str) -> bool:
        """Without fetching it."""
        return (self._folder / name).is_file()

    def lacks(self, what: str, remedy: str = "Give the folder that save_pretrained wrote, whole.") -> InputError:
        return InputError(f"has no {what}. {remedy}")

    def config(self, name: str, required: bool = False) -> Config:
        path = self.file(name) if required else self.find(name)
        return Config(name, read_json(path, name) if path else {})

    def _fetch(self, name: str) -> Path | None:
        return self._folder / name if self.has(name) else None


class HubRepository(Repository):
    """The client's cache comes first, and a commit's list of files is kept beside it, so a second run asks nothing."""

    def __init__(self, name: str, revision: str | None) -> None:
        super().__init__(Path())
        self._name, self._revision = name, revision
        self._is_unreachable = False  # one wait for the network is enough

    def has(self, name: str) -> bool:
        return name in (self._listing or ())

    def lacks(self, what: str, remedy: str = "Check the name, and that transformers saved the model.") -> InputError:
        if self.unchecked:
            return InputError(
                f"the hub cannot be reached, and the cache has no {what}. "
                "Check the network and HF_HUB_OFFLINE, or give a folder that holds the model."
            )
        return super().lacks(what, remedy)

    @property
    def _hub(self) -> Any:
        return import_extra("huggingface_hub", "text")

    def _fetch(self, name: str) -> Path | None:
        found = self._hub.try_to_load_from_cache(self._name, name, revision=self._revision)
        if found is None and (not self.files or self._listing is None or self.has(name)):
            if not self._is_unreachable:
                self._ask(partial(self._knock, name))
            found = None if self._is_unreachable else self._ask(self._hub.hf_hub_download, name)
            self.unchecked += [name] * self._is_unreachable
        if not isinstance(found, str):
            return None
        self._revision = Path(found).parents[name.count("/")].name  # the commit, so that all files are of one
        return Path(found)

    def _knock(self, file: str, name: str, revision: str | None) -> None:
        """One request with no retries. With no network, a download would try again for half a minute."""
        self._hub.get_hf_file_metadata(self._hub.hf_hub_url(name, file, revision=revision))

    @cached_property
    def _listing(self) -> list[str] | None:
        """Asked only once a file has been found, and so the commit is known."""
        kept = None
        with suppress(OSError, ValueError):  # the cache may be read-only
            kept = self._hub.cached_assets_path("nexplain", self._name, "files") / f"{self._revision}.json"
            return json.loads(kept.read_bytes())
        if (names := self._ask(self._hub.list_repo_files)) is not None and kept:
            with suppress(OSError):
                kept.write_text(json.dumps(names))
        return names

    def _ask(self, request: Callable[..., Any], *file: str) -> Any:
        """None if there is no such file, or no answer."""
        errors = import_extra("huggingface_hub.errors", "text")
        try:
            with _without_retry_log():
                return request(self._name, *file, revision=self._revision)
        except errors.GatedRepoError:
            raise InputError("is gated. Accept its terms on its page at the hub, and set HF_TOKEN.") from None
        except errors.RevisionNotFoundError:
            raise InputError("the model has no such revision. Give a branch, tag or commit after the @.") from None
        except Exception as error:  # the client passes on those of whichever HTTP library it uses
            responses = (getattr(each, "response", None) for each in (error, error.__cause__))
            status = next((response.status_code for response in responses if response is not None), None)
            if isinstance(error, errors.RepositoryNotFoundError) or status in (401, 403):
                raise InputError(
                    "the hub has no such model. Check the name or, if it is private, set HF_TOKEN."
                ) from None
            if status != 404 and file and not isinstance(error, errors.LocalEntryNotFoundError):
                cause = " ".join(str(error).split())[:200]
                raise InputError(f"{file[0]} could not be downloaded ({cause}). Run the command again.") from None
            self._is_unreachable = status != 404
            return None


@contextmanager
def _without_retry_log() -> Iterator[None]:
    """So that a failure is one message."""
    level = (log := logging.getLogger("huggingface_hub")).level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
