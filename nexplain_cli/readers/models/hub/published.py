"""What a family is given, and what its config says of the model's head."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from nexplain_cli.errors import InputError, quoted
from nexplain_cli.readers.models.hub.config import Config
from nexplain_cli.readers.models.hub.repository import Repository

PROBLEMS = {
    "single_label_classification": "classifier",
    "multi_label_classification": "multilabel",
    "regression": "regression",
}
HEADLESS = ("Model", "ForMaskedLM", "ForPreTraining")


class Labels(NamedTuple):
    names: tuple[str, ...]
    task: str


@dataclass(frozen=True)
class Published:
    repository: Repository
    config: Config
    weights_file: Path
    folder: str = ""  # of these two within the repository, with its slash

    def classifies(self, head: str, has_its_weights: bool) -> bool:
        """Whether it has this head, such as ForSequenceClassification. Without one it is an encoder."""
        if not (names := self.config.get("architectures", list[Any]())):
            return has_its_weights
        if not (name := str(names[0])).endswith((head, *HEADLESS)) or name.endswith("HeadModel"):
            raise InputError(f"its head, {quoted(name)}, is not supported. Give a model {head}, or an encoder.")
        return name.endswith(head)

    def labels(self) -> Labels:
        by_number = self.config.get("id2label", dict[str, Any]())
        count = len(by_number) or self.config.count("num_labels", 2)
        if by_number and set(by_number) != set(map(str, range(count))):
            raise self.config.error("id2label", "its keys must count from 0")
        names = [str(by_number.get(str(number), f"LABEL_{number}")) for number in range(count)]
        usual = "regression" if count == 1 else "single_label_classification"
        return Labels(distinct(names), self.config.choice("problem_type", usual, PROBLEMS))


def distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Repeated names gain their numbers: ImageNet has two cranes."""
    uses = Counter(name.casefold() for name in names)
    return tuple(name if uses[name.casefold()] == 1 else f"{name} ({n})" for n, name in enumerate(names))
