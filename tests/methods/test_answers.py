"""A language model's answers, beside the plain NumPy pass that trained the sample model."""

import json
import math
import shlex
import shutil
from functools import cache
from itertools import compress, product
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain
from safetensors.numpy import load_file
from serving import serving
from tokenizers import Tokenizer

import nexplain_cli as nx

CHAT = SAMPLES / "chat"
TOKENIZER = Tokenizer.from_file(str(CHAT / "tokenizer.json"))
WEIGHTS = {key: array.astype(float) for key, array in load_file(CHAT / "model.safetensors").items()}
WORDS = WEIGHTS["model.embed_tokens.weight"]
QUESTION, SOURCE, OTHER = "When did the bridge open?", "The bridge opened in 1887.", "The museum was built by Clara."
FACTS = ["The tower opened in 1901.", SOURCE, "It often rains.", OTHER]
CONTEXT, ANSWER = " ".join(FACTS), f"{SOURCE} {OTHER}"
ASKED = ["--weights", CHAT, "--text", QUESTION, "--context", CONTEXT]
TABLE = {"text_column": ["question", "context"]}


@pytest.fixture(scope="module")
def model():
    return nx.load_model(CHAT, dtype="float64")


@pytest.fixture(autouse=True)
def trainer(monkeypatch):
    monkeypatch.syspath_prepend(SAMPLES)


def ids_of(text):
    return TOKENIZER.encode(text).ids


def prompt_of(facts, kept=None):
    """Each sentence but the first has the space before it, as in the whole context."""
    spaced = [facts[0], *(f" {fact}" for fact in facts[1:])]
    context = "".join(spaced if kept is None else compress(spaced, kept))
    return ids_of(f"<|user|>{context}\n\n{QUESTION}<|end|><|assistant|>")


def logits_of(prompt, answer, scales=1):
    from llama import DEPTH, Pass

    steps, states = Pass(WEIGHTS), (WORDS[prompt + answer[:-1]] * scales)[None]
    for block in (f"model.layers.{n}" for n in range(DEPTH)):
        for norm, step, key in (("input", steps.attention, "self_attn"), ("post_attention", steps.mlp, "mlp")):
            states = states + step(steps.norm(states, f"{block}.{norm}_layernorm.weight")[0], f"{block}.{key}")[0]
    return steps.norm(states, "model.norm.weight")[0][0, -len(answer) :] @ WORDS.T


def log_probabilities(prompt, answer, scales=1):
    logits = logits_of(prompt, answer, scales)
    return logits[range(len(answer)), answer] - np.logaddexp.reduce(logits, axis=1)


def by_sentence(values):
    return np.add.reduceat(values, [0, len(ids_of(SOURCE))])


def shapley(worth, count):
    worth, values = cache(worth), [0] * count
    for kept, n in product(product([0, 1], repeat=count), range(count)):
        if not kept[n]:
            values[n] += (worth((*kept[:n], 1, *kept[n + 1 :])) - worth(kept)) / count / math.comb(count - 1, sum(kept))
    return np.transpose(values)


def test_each_sentence_of_an_answer_has_shapley_values_and_drops(model):
    def worth(kept):
        return by_sentence(log_probabilities(prompt_of(FACTS, kept), ids_of(ANSWER)))

    result = nx.feature_importance(model, [QUESTION], context=CONTEXT, answer=ANSWER)
    assert result.targets.tolist() == [SOURCE, OTHER] and [part["text"] for part in result.parts[1]] == FACTS
    assert result.values == pytest.approx(worth([1] * 4), abs=1e-4)
    assert result.bases == pytest.approx(worth([0] * 4), abs=1e-4)
    assert result.scores == pytest.approx(shapley(worth, 4), abs=1e-4)
    drops = np.transpose([worth([1] * 4) - worth(kept) for kept in 1 - np.eye(4)])
    occluded = nx.feature_importance(model, [QUESTION], context=CONTEXT, answer=ANSWER, method="occlusion")
    assert result.drops == pytest.approx(drops, abs=1e-4) and occluded.scores == pytest.approx(drops, abs=1e-4)


def test_contrib_splits_the_sum_of_margins(model):
    logits, own = logits_of(prompt_of(FACTS), ids_of(ANSWER)), np.eye(len(WORDS), dtype=bool)[ids_of(ANSWER)]
    weights = np.exp(logits) * ~own
    margins = logits[own] - (weights * logits).sum(axis=1) / weights.sum(axis=1)
    result = nx.contrib(model, [QUESTION], context=CONTEXT, answer=ANSWER)
    assert result.values == pytest.approx(by_sentence(margins), abs=1e-4) and result.passed.all()
    assert result.scores[0].argmax() == 1 and result.drops[0, 1] > 1


def test_gradients_are_those_of_the_log_probability(model):
    prompt, answer = prompt_of(FACTS), ids_of(ANSWER)
    source = np.zeros((len(prompt + answer) - 1, 1))
    source[1 + len(ids_of(FACTS[0])) :][: len(ids_of(SOURCE))] = 1e-5
    slopes = np.subtract(*(log_probabilities(prompt, answer, 1 + step) for step in (source, -source))) / 2e-5
    result = nx.feature_importance(model, [QUESTION], context=CONTEXT, answer=ANSWER, method="input-x-gradient")
    assert result.scores[:, 1] == pytest.approx(by_sentence(slopes), abs=1e-4)


def test_a_word_takes_a_space_only_where_the_prompt_needs_one(model):
    logits = logits_of(ids_of("The bridge opened in"), [0])[0]
    for explain in (nx.contrib, nx.feature_importance):
        result = explain(model, ["The bridge opened in"], chat=False, target="1887", versus=" 1901")
        assert result.values[0] == pytest.approx(logits[ids_of(" 1887")[0]] - logits[ids_of(" 1901")[0]], abs=1e-4)
    first = nx.contrib(model, [QUESTION], context=CONTEXT, target="The").values[0]
    assert first == pytest.approx(logits_of(prompt_of(FACTS), [0])[0, ids_of("The")[0]], abs=1e-4)


def test_a_prompt_with_no_token_left_is_the_start_token(model):
    result = nx.feature_importance(model, ["The bridge", ""], chat=False, answer=" opened")
    alone = log_probabilities([0], ids_of(" opened"))[0]
    assert [*result.bases, result.values[1]] == pytest.approx([alone] * 3, abs=1e-4)
    assert result.values[0] == pytest.approx(log_probabilities(ids_of("The bridge"), ids_of(" opened"))[0], abs=1e-4)


@pytest.mark.parametrize("count", [10, 20])
def test_the_source_is_found_among_many_sentences(model, count, tmp_path):
    facts = [*["It often rains."] * (count - 5), *FACTS, "Farmers there grow barley."]
    result, source = nx.feature_importance(model, [QUESTION], context=" ".join(facts), answer=SOURCE), count - 4
    whole, without = (
        log_probabilities(prompt_of(facts, np.arange(count) != n), ids_of(SOURCE)).sum() for n in (-1, source)
    )
    assert result.scores[0].argmax() == source and result.passed.all()
    assert [result.values[0], result.drops[0, source]] == pytest.approx([whole, whole - without], abs=1e-4)
    assert np.isnan(result.drops).any() == (count > 15) == ("sentences]" in result._repr_html_())
    result.save(tmp_path / "r.json")
    assert nx.load_result(tmp_path / "r.json").parts == result.parts


def test_the_terminal_shows_the_answer_above_its_source():
    lines = nexplain("feature-importance", *ASKED).out.splitlines()
    assert f"Answer: {SOURCE}" in lines and lines[-1].startswith("Completeness passed")
    assert lines[lines.index(f'"{SOURCE}"') + 4].endswith(f" 2  {SOURCE}")
    known = nexplain("feature-importance", *ASKED[:3], "What is the capital of France?", *ASKED[4:]).out
    assert "It hardly rests on the context" in known and SOURCE not in known
    twice = nexplain("feature-importance", *ASKED[:-1], f"{SOURCE} {CONTEXT}").out
    assert f" 1  {SOURCE}" in twice and f" 3  {SOURCE}" in twice and "No one sentence is found" in twice
    assert "was tried alone" in nexplain("feature-importance", *ASKED[:-1], "It often rains. " * 15 + SOURCE).out
    assert "Answer: I do not know.\nExplaining" in nexplain("contrib", *ASKED[:4]).out
    assert "a chat template" in nexplain("inspect", "--weights", CHAT).out


def test_a_table_of_questions_with_their_answers_and_by_partition(model):
    table = pd.read_csv(CHAT / "questions.csv")[:3]
    own, given = (nx.contrib(model, table, **TABLE, **more) for more in ({}, {"answer_column": "other_passage"}))
    assert own.targets.tolist() == table.passage.tolist() and given.targets.tolist() == table.other_passage.tolist()
    frame = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=2)
    lines = nx.explain_partitions(nx.contrib, model, frame, **TABLE, answer_column="other_passage").compute()
    assert lines.score.tolist() == pytest.approx(given.to_frame().score.tolist())


def test_what_a_model_writes_stays_text(tmp_path):
    """Its word for rain is markup, a formula and a terminal's escape."""
    shutil.copytree(CHAT, folder := tmp_path / "m")
    written = (CHAT / "tokenizer.json").read_text("utf-8")
    tokenizer = json.loads(written)
    tokenizer["decoder"] = {
        "type": "Sequence",
        "decoders": [tokenizer["decoder"], {"type": "Replace", "pattern": {"String": "The"}, "content": "=<b>$\x1b$"}],
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    asked = ["--weights", folder, *ASKED[2:]]
    shown = nexplain("contrib", *asked, "--plot", tmp_path / "p.svg")
    assert "Answer: =<b>$\\x1b$ bridge" in shown.out and "\x1b" not in shown.out and shown.status == 0
    assert nexplain("contrib", *asked, "--format", "csv").csv[0]["target"].startswith("'=<b>")
    assert nexplain("report", *asked, "--output", tmp_path / "r.html").status == 0
    for page in (
        (tmp_path / "r.html").read_text("utf-8"),
        nx.contrib(folder, [QUESTION], context=CONTEXT)._repr_html_(),
    ):
        assert "=&lt;b&gt;" in page and "=<b>" not in page and "\x1b" not in page


def test_the_page_gives_what_its_command_does():
    with serving(*ASKED, "--answer", ANSWER) as url:

        def ask(**question):
            body = json.dumps({"row": 0, "set": [], **question}).encode()
            request = Request(url.replace("/?", "/explain?"), body, {"Content-Type": "application/json"})
            with build_opener(ProxyHandler({})).open(request) as response:
                return json.load(response)

        for method, place in (("shapley", 0), ("shapley", 1), ("contrib", 1)):
            answer = ask(method=method, target=f"sentence {place + 1}")
            own = nexplain(*shlex.split(answer["commands"][0])[1:], "--format", "json").json["explanations"]
            assert answer["explanation"] == own[place]
            assert [line["name"] for line in answer["outputs"]["lines"]] == [SOURCE, OTHER]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("contrib --target 'The bridge'", "is 2 tokens for this model, and --target takes one. Give it as --answer"),
        ("contrib --target zebra", "not in the model's vocabulary"),
        ("contrib --target The --versus The", "are one token"),
        ("contrib --task classifier", "--task is not for a language model"),
        ("contrib --versus The", "Give --target too"),
        ("contrib --target The --generate 2", "both say what is explained"),
        ("contrib --answer It --generate 2", "both give the answer"),
        ("contrib --answer ''", "the answer is empty"),
        (f"contrib --answer '{'It often rains. ' * 60}'", "at most 256"),
        (f"feature-importance --context '{'It often rains. ' * 70}'", "at most 256. Shorten it"),
        ("feature-importance --method integrated-gradients", "integrated-gradients is not for a language model"),
        ("feature-importance --baseline mask", "can only be deleted"),
        ("feature-importance --layer block0", "--layer is not for a language model"),
        ("feature-importance --at block0", "use contrib"),
        *((verb, f"{verb} is not for a language model") for verb in ("counterfactual", "dependence", "evaluate")),
    ],
    ids=lambda given: given[:40],
)
def test_refusals(command, words):
    verb, *options = shlex.split(command)
    nexplain(verb, *ASKED, *options).refused(words)


def test_other_models_refuse_its_options(model, tmp_path):
    with pytest.raises(nx.InputError, match="needs a language model"):
        nx.contrib(SAMPLES / "reviews/model.yaml", ["good"], generate=3)
    with pytest.raises(nx.InputError, match="convert is not for a language model"):
        model.save(tmp_path / "m.yaml")


def test_a_context_that_is_no_plain_text_is_refused(tmp_path):
    (tmp_path / "paper.pdf").write_bytes(b"%PDF-1.7\n")
    nexplain("predict", *ASKED[:-1], tmp_path / "paper.pdf").refused("takes plain text")
    for context in ("absent.md", CHAT):
        nexplain("predict", *ASKED[:-1], context).refused("cannot be read")
    assert nexplain("predict", *ASKED[:-1], "It is in notes.md").status == 0


def test_options_for_other_rows_or_models_are_refused_by_name():
    nexplain("contrib", *ASKED, "--answer-column", "reply").refused("Give --answer instead")
    nexplain("contrib", *ASKED, "--step", 1).refused("--step is not for a language model")
    nexplain("feature-importance", *ASKED, "--similar-to", "a").refused("--similar-to is not for a language model")
    nexplain("predict", "--weights", SAMPLES / "reviews/model.yaml", "--text", "a", "--no-chat").refused("--no-chat")


def test_a_table_of_questions_shows_answers_and_ranks_whole_sentences_on_request():
    table = "--input", CHAT / "questions.csv", "--text-column", "question", "--text-column", "context"
    shown = nexplain("contrib", "--weights", CHAT, *table).out
    assert shown.count("Answer:") == 3 and "Ranking" not in shown and "Showing 3 of 20 rows" in shown
    ranked = nexplain("contrib", "--weights", CHAT, *table, "--summary").out
    assert "the school opened in 1958." in ranked and "…" not in ranked and max(map(len, ranked.splitlines())) <= 80


def test_progress_runs_through_every_stage_of_a_long_context(model, monkeypatch):
    seen = []
    monkeypatch.setattr("nexplain_cli.render.progress.ProgressDisplay.__call__", lambda *given: seen.append(given[2]))
    nx.feature_importance(model, [QUESTION], context=" ".join(FACTS * 5), progress=True)
    assert seen[-1] == 1 and sum(done == 1 for done in seen) <= 2 < len(seen)


def test_a_text_that_would_take_too_long_is_sent_to_contrib(monkeypatch):
    monkeypatch.setattr("nexplain_cli.limits.ESTIMATED_HOURS", 1e-12)
    nexplain("feature-importance", *ASKED).refused("shorter texts, or contrib")


@pytest.mark.parametrize("command", ["predict", "feature-importance", "contrib"])
def test_an_answer_that_the_default_limit_stops_is_flagged(monkeypatch, command):
    def codes(*more):
        return [each["code"] for each in nexplain(command, *ASKED, *more, "--format", "json").json["warnings"]]

    assert codes() == []
    monkeypatch.setattr("nexplain_cli.media.prompt.CHAT_TOKENS", 3)
    assert (codes(), codes("--generate", 3)) == (["cut-answer"], [])
