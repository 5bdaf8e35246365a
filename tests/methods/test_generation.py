"""The key-value cache, greedy answers, and how `predict` writes them."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain
from hub_generation import DECODERS, PROMPTS, SETTINGS, TOKENS, recorded, write_model
from safetensors.numpy import load_file, save_file

import nexplain_cli as nx
from nexplain_cli.core import generation
from nexplain_cli.core.generation import Decoder
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine import cache
from nexplain_cli.media.prompt import PromptMedium

CHAT = SAMPLES / "chat"
ASK = ("predict", "--weights", CHAT, "--text", "When did the bridge open?", "--context", CHAT / "notes.txt")


@pytest.mark.parametrize("case", DECODERS)
def test_each_family_writes_what_transformers_writes(tmp_path, case):
    answers = nx.predict(write_model(tmp_path, case, SETTINGS["no end"]), PROMPTS, generate=TOKENS)
    assert answers.tolist() == [[text] for text in recorded(case)]


@pytest.mark.parametrize("name", SETTINGS)
def test_end_tokens_and_a_repetition_penalty_are_followed(tmp_path, name):
    assert nx.predict(write_model(tmp_path, "llama", SETTINGS[name]), PROMPTS, generate=TOKENS)[
        :, 0
    ].tolist() == recorded(name)
    assert name == "no end" or recorded(name) != recorded("no end")


def test_other_settings_that_change_an_answer_are_named(tmp_path):
    idle = {"num_beams": 1, "min_length": 0, "top_k": 5, "bad_words_ids": None}
    assert not nx.load_model(write_model(tmp_path, settings=idle)).assumptions
    folder = write_model(tmp_path, settings={"num_beams": 4, "no_repeat_ngram_size": 2, "repetition_penalty": 1.1})
    said = nexplain("predict", "--weights", folder, "--text", "a").err
    assert "'no_repeat_ngram_size', 'num_beams'" in said and "repetition penalty in generation_config.json, 1.1" in said


@pytest.mark.parametrize("key, value", [("eos_token_id", "</s>"), ("eos_token_id", [1.5]), ("repetition_penalty", 0)])
def test_a_bad_setting_is_refused(tmp_path, key, value):
    folder = write_model(tmp_path, settings={key: value})
    nexplain("predict", "--weights", folder, "--text", "a").refused("generation_config.json", key)


@pytest.mark.parametrize("case", DECODERS)
def test_the_cache_gives_the_whole_graphs_states_whatever_it_read_before(tmp_path, monkeypatch, case):
    monkeypatch.setattr(generation, "TOKENS_AT_ONCE", 7)
    monkeypatch.setattr(cache, "QUERIES_AT_ONCE", 3)
    model = nx.load_model(write_model(tmp_path, case)).in_dtype("float64")
    decoder = Decoder(model)
    for text, last in [
        ("a quick fox", 2),
        ("a quick fox ran far", 1),
        ("a quack", 7),
        ("a q", 1),
        ("the quick fox", 9),
    ]:
        row = Rows(np.arange(1), np.array([[text]], object))
        [ids], [(_, sized)] = model.medium.sequences(row), model.by_size(row)
        wanted = sized.run(sized.network, row).output.reshape(len(ids), -1)[-last:]
        decoder.copy().outputs([*ids[:2], 5, 5, 5], 1)  # which must leave the original as it is
        np.testing.assert_allclose(decoder.copy().outputs(ids, last), wanted, atol=1e-9)
        np.testing.assert_allclose(decoder.outputs(ids, last), wanted, atol=1e-9)


def test_each_token_is_read_once_and_the_cache_grows(monkeypatch):
    model, read, encode = nx.load_model(CHAT), [], PromptMedium.encode_steps
    monkeypatch.setattr(PromptMedium, "encode_steps", lambda *given: read.append(len(given[1])) or encode(*given))
    decoder, ids = Decoder(model), np.random.default_rng(0).integers(0, 80, 200).tolist()
    steps = [decoder.outputs(ids[:end], 1) for end in (5, 6, 150, 200)]
    assert read == [5, 1, 144, 50]
    np.testing.assert_allclose(np.vstack(steps), Decoder(model).outputs(ids, 200)[[4, 5, 149, 199]], atol=1e-4)


def test_an_overflow_is_refused(tmp_path):
    arrays = load_file(path := write_model(tmp_path) / "model.safetensors")
    save_file({key: array * np.float32(1e15 if "mlp" in key else 1) for key, array in arrays.items()}, path)
    nexplain("predict", "--weights", tmp_path, "--text", "a fox").refused("overflows")


def test_the_sample_answers_from_its_context():
    table = pd.read_csv(CHAT / "questions.csv")
    assert nx.predict(CHAT, table, text_column=["question", "context"])[:, 0].tolist() == table.passage.tolist()
    asked = ["Who built the museum?", "Who built the bridge?", "What is the capital of France?"]
    wanted = ["The museum was built by Clara.", "I do not know.", "Paris is the capital."]
    assert nx.predict(CHAT, asked, context=CHAT / "notes.txt")[:, 0].tolist() == wanted


def test_an_answer_is_a_column_in_every_format(write):
    wanted = "The bridge opened in 1887."
    assert nexplain(*ASK).out.splitlines()[-2:] == ["Row 0: When did the bridge open?", f"  {wanted}"]
    assert nexplain(*ASK, "--format", "json").json["predictions"] == [{"row": 0, "answer": wanted}]
    assert nexplain(*ASK, "--generate", 2, "--format", "csv").csv == [{"row": "0", "answer": "The bridge"}]
    nexplain(*ASK, "--output", "a.parquet")
    assert pd.read_parquet("a.parquet").to_dict("records") == [{"row": 0, "answer": wanted}]


def test_an_answer_stays_text(write, monkeypatch):
    text = "=1+1\x1b[2J[red]\n@SUM(A1);-x\r\nRow 1: fine"
    monkeypatch.setattr(PromptMedium, "decoded", lambda self, ids: text)
    shown = nexplain(*ASK).out.splitlines()[-3:]
    assert shown == ["  =1+1\\x1b[2J[red]", "  @SUM(A1);-x\\r", "  Row 1: fine"]
    [row] = nexplain(*ASK, "--format", "csv").csv
    assert row["answer"] == "'=1+1\\x1b[2J[red]\n'@SUM(A1);'-x\\r\nRow 1: fine"
    written = nexplain(*ASK, "--format", "jsonl").out
    assert "\x1b" not in written and json.loads(written)["answer"] == text
    nexplain(*ASK, "--output", "a.parquet")
    assert pd.read_parquet("a.parquet").answer[0] == text


def test_a_long_prompt_is_refused_before_any_answer(write):
    write("rows.csv", "text\nWho built the mill?\n" + "It often rains. " * 70)
    result = nexplain("predict", "--weights", CHAT, "--input", "rows.csv", "--format", "csv")
    result.refused("row 1", "256")
    assert not result.out


def test_predict_takes_no_given_answer():
    with pytest.raises(nx.InputError, match="own answers"):
        nx.predict(CHAT, ["Who built the mill?"], answer="Ada")
