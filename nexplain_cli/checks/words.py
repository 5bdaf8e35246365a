"""Rules on the words of a text: where they stand, whether the model reads them, and `swap`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nexplain_cli.checks.explanation_rules import Judge
from nexplain_cli.checks.outcome_rules import decisions, require_classes
from nexplain_cli.checks.trial_rules import ROUNDING, share_of_rows
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.findings import Offenders, Verdict
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.words import is_inside_word
from nexplain_cli.errors import InputError, listed, quoted
from nexplain_cli.methods.cost import Progress
from nexplain_cli.methods.prediction import predictions


class Words:
    """Finds whole words or phrases, in any letter case."""

    def __init__(self, words: Sequence[str]) -> None:
        self.by_key = {word.casefold(): word for word in words if word}
        longest_first = sorted(self.by_key.values(), key=len, reverse=True)
        self._patterns = [re.compile(re.escape(word), re.IGNORECASE) for word in longest_first]

    def spans(self, text: str) -> list[tuple[int, int]]:
        found: dict[int, int] = {}
        taken: set[int] = set()
        for start, end in (match.span() for pattern in self._patterns for match in pattern.finditer(text)):
            is_whole = not is_inside_word(text, start) and not is_inside_word(text, end)
            if is_whole and taken.isdisjoint(range(start, end)):
                found[start] = end
                taken.update(range(start, end))
        return sorted(found.items())

    def replaced(self, text: str, word: str) -> str:
        """Returns the text with `word` in the places of the others, in capitals where they have gained them."""
        pieces, done = [], 0
        for start, end in self.spans(text):
            old = text[start:end]
            if (given := self.by_key.get(old.casefold(), old)) != word:
                cases = (str, str.lower, lambda each: each[0].upper() + each[1:], str.upper)
                pieces += [text[done:start], next((case(word) for case in cases if case(given) == old), word)]
                done = end
        return "".join([*pieces, text[done:]])

    def holders(self, model: Model, rows: RowStore) -> RowStore:
        """Returns the rows in which the model reads one of the words, and refuses too little evidence."""
        names, holding, read = listed(map(quoted, self.by_key.values()), 5), 0, []
        model = model.with_medium(held=None)  # A held text has no parts, but it is read.
        for block in rows:
            block = block.take(np.array([any(map(self.spans, texts)) for texts in block.values], bool))
            holding += len(block)
            read += [block.take(np.array(sorted(self._read(model, block)), int))] if len(block) else []
        if not holding:
            raise InputError(f"{names}: in none of the texts, so there is nothing to judge. Give rows that have it.")
        if 2 * sum(map(len, read)) < holding:
            raise InputError(
                f"{names}: truncated in most of the {holding:,} texts that hold it, which is no evidence. "
                "Give shorter texts."
            )
        return RowStore([block for block in read if len(block)])

    def _read(self, model: Model, rows: Rows) -> Iterator[int]:
        columns = model.schema.columns
        for places, sized in model.by_size(rows):
            segmentations = sized.medium.segmentations(rows.take(places))
            for place, segmentation in zip(np.arange(len(rows))[places].tolist(), segmentations, strict=True):
                spans = dict(zip(columns, map(self.spans, rows.values[place]), strict=True))
                if any(
                    start < part.place["end"] and part.place["start"] < end
                    for part in segmentation.parts
                    for start, end in spans[part.place.get("column", columns[0])]
                ):
                    yield place


def require_read(model: Model, rows: RowStore, word: str) -> None:
    """Refuses a word that the model does not know, or that is cut off in most of its texts."""
    words = Words([word])
    if not any(words.spans(text) for block in rows for text in block.values.flat):
        return  # it may be a token within words
    words.holders(model, rows)
    if not model.medium.knows(word):
        raise InputError(f"{quoted(word)} is unseen by the model's tokenizer, so its score is no evidence.")


def swap_words(model: Model, rows: RowStore, names: Sequence[str], max_changed: float, progress: Progress) -> Judge:
    require_classes(model)
    if not model.schema.open_vocabulary:
        raise InputError(f"'words' is for texts, and this model reads {model.schema.kind} data. Name a 'feature'.")
    if len((words := Words(names)).by_key) < 2:
        raise InputError("'words' needs two or more that differ. List those that must be treated alike.")
    holders, tried, put = words.holders(model, rows), list(words.by_key.values()), np.frompyfunc(words.replaced, 2, 1)

    def run() -> Verdict:
        offenders, done, outputs = Offenders(), 0, []
        for own in predictions(model, holders):
            changed = np.zeros(len(own.rows), bool)
            for word in tried:
                others = list(predictions(model, [replace(own.rows, values=np.asarray(put(own.rows.values, word)))]))
                changed |= (np.vstack([decisions(model, each) for each in others]) != decisions(model, own)).any(axis=1)
                outputs += [end(each.outputs, axis=0) for each in others for end in (np.min, np.max)]
            offenders.add(own.rows.numbers[changed])
            progress("swapping words", done := done + len(changed), len(holders))
        rounding = ROUNDING * np.finfo(model.dtype).eps * np.abs(outputs[0])
        every = (block.outputs for block in predictions(model, rows))
        if not any((abs(each - outputs[0]) > rounding).any() for source in (outputs, every) for each in source):
            raise InputError("the model's output is the same for every text, so there is nothing to judge.")
        text = f"that hold one of {listed(tried, 5)} change class with another"
        return share_of_rows(offenders, len(holders), max_changed, text, tried, {"words": tried})

    return run
