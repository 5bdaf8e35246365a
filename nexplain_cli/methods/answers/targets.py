"""What is explained of a language model: each sentence of an answer, or one next token.

Each network picks the states that write the reply before any product with the vocabulary.
"""

from dataclasses import replace

import numpy as np

from nexplain_cli.core.answering import answering
from nexplain_cli.core.generation import Decoder
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array, flat
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.layers.activations import Softmax, softmax
from nexplain_cli.engine.layers.rearrange import flatten, take
from nexplain_cli.engine.walks import Trace, output_of
from nexplain_cli.errors import InputError, option
from nexplain_cli.methods.blocks import MOST_BLOCKS, chunks, even_chunks, in_parallel, sharing_cores
from nexplain_cli.methods.cost import Meter
from nexplain_cli.methods.targets import Seed, Target
from nexplain_cli.options.commands import FeatureImportanceOptions

ANSWER = "answer"


class ReplyTarget(Target):
    """Its network gives the states that write the reply, as (tokens, width). Without a reply, it is only a template."""

    def __init__(self, model: Model, words: tuple[str | None, str | None] = (None, None)) -> None:
        self._model, self._medium, self._words = model, answering(model), words
        self.is_by_row = self._medium.reply is None
        self.ids = list(self._medium.reply.ids) if self._medium.reply else [0]
        shape = model.network.layer(model.network.output).shape
        self.network = model.network.then(ANSWER, take(shape, indices=np.arange(-len(self.ids), 0) % shape[0], axis=0))
        self._states = self.network.output

    def model_for(self, row: Rows) -> Model:
        return self._model.with_medium(reply=self._medium.reply_to(row, Decoder(self._model), *self._words))

    @property
    def ending(self) -> Graph:
        """The network from the reply's states on."""
        return self.network.between(self._states, self.network.output)

    def states(self, ids: list[int], decoder: Decoder | None = None) -> Array:
        """Returns the reply's states as one flat row, for any prompt that it follows."""
        assert self._medium.reply is not None
        return (decoder or self._medium.reply.decoder).outputs(ids, len(self.ids)).reshape(1, -1)

    def outputs_of(self, rows: Rows, meter: Meter | None = None) -> Array:
        """Prompts run in the order of their tree, so that the tokens which they begin with run only once."""
        assert self._medium.reply is not None
        sequences, decoder = list(map(tuple, self._medium.sequences(rows))), self._medium.reply.decoder
        whole = self._medium.sequences(replace(rows.take(slice(1)), tokens=None))[0]
        # The branch of the whole prompt comes first, since the decoder has it already.
        tree = sorted(set(sequences), key=lambda ids: [(a != b, a) for a, b in zip(ids, whole, strict=False)])

        def run(branch: list[tuple[int, ...]]) -> dict[tuple[int, ...], Array]:
            own, found = decoder.copy(), dict[tuple[int, ...], Array]()
            for some in chunks(len(branch), self.ending.row_cost, MOST_BLOCKS):  # They share a read of the vocabulary.
                counted = (meter or Meter()).part(len(branch[some]) / len(tree)).over(branch[some])
                states = [self.states(list(ids), own) for ids in counted]
                found |= zip(branch[some], output_of(self.ending, np.concatenate(states)), strict=True)
            return found

        with sharing_cores() as cores:
            branches = [tree[each] for each in even_chunks(len(tree), -(-len(tree) // (2 * cores - 1)))]
        found = {ids: outputs for each in in_parallel(run, branches) for ids, outputs in each.items()}
        return np.stack([found[ids] for ids in sequences])

    def by_sentence(self, vectors: Array) -> list[Seed]:
        """Returns a seed for each sentence, with its own tokens' share of `vectors`, which are (tokens, units)."""
        seeds = []
        for text, places in self._medium.sentences(self.ids):
            own = np.zeros_like(vectors)
            own[places] = vectors[places]
            seeds.append(Seed(np.array([text], object), flat(own[None])))
        return seeds


class LogProbability(ReplyTarget):
    """Each sentence has its log-probability, given the prompt and the sentences before it."""

    name, quantity, ragged = ANSWER, "log-probability", True

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        count, vocabulary = shape = len(self.ids), self._medium.unembedding.shape[-1]
        network = self.network.then("logits", replace(self._medium.unembedding, shape=shape))
        network = network.then("logits", Softmax("log_softmax", shape)).then("written", flatten(shape))
        written = take((count * vocabulary,), indices=np.arange(count) * vocabulary + self.ids)
        self.network = network.then("written", written)

    def seeds(self, trace: Trace) -> list[Seed]:
        return self.by_sentence(np.ones_like(trace.output.T))


class Margin(ReplyTarget):
    """Each token's logit less the others', weighted by a softmax over those alone. The weights are held."""

    name, quantity, ragged = ANSWER, "margin", True

    def seeds(self, trace: Trace) -> list[Seed]:
        unembedding, written = self._medium.unembedding, (np.arange(len(self.ids)), self.ids)
        logits = unembedding.linear(trace.output.reshape(len(self.ids), -1))
        logits[written] = -np.inf
        weights = -softmax(logits)
        weights[written] = 1
        return self.by_sentence(unembedding.transpose(weights)[0])


class NextToken(ReplyTarget):
    """The logit of one word, alone or minus another's."""

    quantity = "logit"

    def __init__(self, model: Model, word: str, rival: str | None) -> None:
        super().__init__(model, (word, rival))
        self.name, self.versus_name = word, rival

    def seeds(self, trace: Trace) -> list[Seed]:
        unembedding, reply = self._medium.unembedding, self._medium.reply
        assert reply is not None
        weights = np.zeros((1, unembedding.shape[-1]), trace.output.dtype)
        weights[0, reply.ids[0]] = 1
        if reply.rival is not None:
            weights[0, reply.rival] = -1
        versus = None if self.versus_name is None else np.array([self.versus_name], object)
        return [self.seed_of(unembedding.transpose(weights)[0])._replace(versus=versus)]


def reply_target(model: Model, options: FeatureImportanceOptions, method: str) -> ReplyTarget:
    given = options.given()
    for name in ("layer", "space", "step"):
        if name in given:
            raise InputError(f"{option(name)} is not for a language model. Leave it out.", name)
    if options.target is None:
        if options.versus is not None:
            raise InputError(f"{option('versus')} compares two next words. Give {option('target')} too.", "versus")
        return (Margin if method == "contrib" else LogProbability)(model)
    for name in ("answer", "answer_column", "generate"):
        if name in model.settings:
            raise InputError(f"{option('target')} and {option(name)} both say what is explained. Leave one out.", name)
    return NextToken(model, str(options.target), None if options.versus is None else str(options.versus))
