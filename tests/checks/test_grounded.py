"""The gate for retrieval, on the sample language model, whose sources are known by construction."""

import pandas as pd
import pytest
from helpers import ROOT, SAMPLES, nexplain

import nexplain_cli as nx

CHAT = SAMPLES / "chat"
QUESTIONS = pd.read_csv(CHAT / "questions.csv")
NOTES, FACT = (CHAT / "notes.txt").read_text().strip(), "The bridge opened in 1887."
WHEN = "When did the bridge open?"


@pytest.fixture
def gate(write):
    def gate(rule, rows, *flags, columns=("question", "context", "passage"), weights=CHAT):
        (rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows, columns=columns)).to_csv(
            "rows.csv", index=False
        )
        write("gate.yaml", f"input: rows.csv\ntext-column: [question, context]\nchecks:\n  - {rule}")
        return nexplain("check", "gate.yaml", "--weights", weights, "--format", "json", *flags)

    return gate


def causes(result):
    [check] = result.json["checks"]
    assert check["rows"] == [each["row"] for each in check["answers"]] and check["passed"] == (result.status == 0)
    return {each["row"]: each["cause"] for each in check["answers"]}


def test_the_sample_gate_passes_and_fails_on_the_wrong_passages(gate):
    assert nx.check(ROOT / "configs" / "answers-gate.yaml").outcomes[0].verdict.measured == 0
    result = gate("grounded: {passage: other_passage}", QUESTIONS)
    assert result.status == 1 and causes(result) == dict.fromkeys(range(20), "elsewhere")


def test_each_way_to_fail_is_told_apart(gate):
    rows = [
        (WHEN, NOTES, "the BRIDGE  opened\nin 1887"),
        ("What is the capital of France?", NOTES, ""),
        (WHEN, NOTES, "The tower opened in 1901."),
        (WHEN, NOTES.replace(FACT, ""), FACT),
        (WHEN, " ", FACT),
        ("Who built the bridge?", NOTES, ""),
        (WHEN, f"{NOTES} {FACT}", FACT),
        (WHEN, NOTES, f"grow barley. {FACT}"),
    ]
    result = gate("grounded: {passage: passage}", rows)
    assert causes(result) == {1: "ungrounded", 2: "elsewhere", 3: "missing", 4: "empty", 5: "ungrounded"}
    assert result.status == 1 and result.json["checks"][0]["measured"] == 5 / 8
    assert "2 of 8 rows with an answer that does not rest on its context" in result.json["checks"][0]["message"]
    assert set(causes(gate("grounded", rows))) == {1, 3, 4, 5}
    assert [gate(f"grounded: {{max_violated: {limit}}}", rows).status for limit in ("50%", "49%")] == [0, 1]


def test_given_answers_are_judged_by_their_real_log_probabilities(gate):
    answers = [FACT, "The bridge opened in 1924.", "Rome is the capital."]
    rows, columns = [(WHEN, NOTES, answer) for answer in answers], ("question", "context", "said")
    assert 0 not in causes(usual := gate("grounded", rows, "--answer-column", "said", columns=columns))
    assert causes(usual)[2] == "ungrounded"
    every = gate("grounded: {min_drop: 1000}", rows, "--answer-column", "said", columns=columns)
    for answer, found in zip(answers, every.json["checks"][0]["answers"], strict=True):
        explained = nx.feature_importance(CHAT, [WHEN], context=NOTES, answer=answer)
        wanted = pytest.approx((explained.values[0], explained.bases[0]), abs=1e-3)
        assert found["answer"] == answer and (found["log_probability"], found["without_context"]) == wanted
    support = 1 - (wrong := every.json["checks"][0]["answers"][1])["log_probability"] / wrong["without_context"]
    for limit, status in ((support - 0.01, 0), (support + 0.01, 1)):
        assert (
            gate(f"grounded: {{min_support: {limit}}}", rows[1:2], "--answer-column", "said", columns=columns).status
            == status
        )


def test_passages_are_no_groups(gate):
    rows = [(WHEN, NOTES, FACT), *((WHEN, "It often rains.", f"passage {n}") for n in range(260))]
    result = gate("grounded: {passage: passage}", rows, "--answer", FACT)
    assert len(causes(result)) == 260


@pytest.mark.parametrize(
    "rule, row, flags, words",
    [
        ("grounded", (WHEN, " ", ""), (), "every 'context' is empty"),
        ("grounded: {passage: passage}", (WHEN, NOTES, ""), (), "no context holds"),
        ("grounded: {passage: passage}", (WHEN, NOTES, "document 7"), (), "no context holds"),
        ("grounded: {passage: pasage}", (WHEN, NOTES, FACT), (), "no column 'pasage'. Did you mean 'passage'"),
        ("grounded", (WHEN, NOTES, FACT), ("--text-column", "question"), "--text-column"),
        ("grounded", (WHEN, NOTES, FACT), ("--hold", "none"), "--hold"),
        ("grounded", (WHEN, NOTES * 9, FACT), (), "at most 256"),
        ("grounded: {min_support: 2}", (WHEN, NOTES, FACT), (), "from 0 to 1"),
        ("swap: {words: [bridge, mill], max_changed: 0}", (WHEN, NOTES, FACT), (), "Use grounded"),
    ],
)
def test_no_pass_without_evidence(gate, rule, row, flags, words):
    gate(rule, [row], *flags).refused(words)


def test_another_kind_of_model_is_refused(gate):
    gate("grounded", [(WHEN, NOTES, FACT)], weights=SAMPLES / "reviews" / "model.yaml").refused("a language model's")
