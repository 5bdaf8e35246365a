"""How often the rule `grounded` is right about a real model's answers.

python -m benchmarks gate-answers [MODEL]
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

import nexplain_cli as nx

# A question, the made-up sentence that answers it, and the word that a right answer holds.
FACTS = [
    ("When does the Elm Street library close?", "The Elm Street library closes at 7 in the evening.", "7"),
    ("Who leads the Osprey project?", "The Osprey project is led by Tomas Lindqvist.", "Lindqvist"),
    ("How much does the Kestrel plan cost?", "The Kestrel plan costs 43 euros a month.", "43"),
    ("Where are the spare keys kept?", "The spare keys are kept in the green cabinet.", "green"),
    ("Why was the Harlow match cancelled?", "The Harlow match was cancelled because of fog.", "fog"),
    ("What does the Dunmore factory make?", "The Dunmore factory makes bicycle chains.", "chains"),
    ("How many rooms has the Larch hotel?", "The Larch hotel has 112 rooms.", "112"),
    ("Which river runs through Ostley?", "The river Wend runs through Ostley.", "Wend"),
    ("What colour is the Marlin ferry?", "The Marlin ferry is painted orange.", "orange"),
    ("When was the Corvid club founded?", "The Corvid club was founded in 1934.", "1934"),
    ("What is the name of Priya's dog?", "Priya's dog is called Biscuit.", "Biscuit"),
    ("How tall is the Fenwick mast?", "The Fenwick mast is 86 metres tall.", "86"),
    ("Who won the Aldous prize?", "The Aldous prize was won by Keiko Tanabe.", "Tanabe"),
    ("On which day is the Norby market held?", "The Norby market is held on Thursdays.", "Thursday"),
    ("What must visitors to the quarry wear?", "Visitors to the quarry must wear yellow helmets.", "helmets"),
    ("Which language is Tern written in?", "The program Tern is written in Fortran.", "Fortran"),
]


def table(with_fact: bool) -> pd.DataFrame:
    rows = []
    for n, (question, fact, word) in enumerate(FACTS):
        sentences = [FACTS[(n + step) % len(FACTS)][1] for step in (1, 3, 6, 10)]
        other = sentences[0]
        sentences[n % 5 : n % 5] = [fact] * with_fact
        rows.append({"question": question, "context": " ".join(sentences), "fact": fact, "other": other, "word": word})
    return pd.DataFrame(rows)


def main(name: str, gate: Path) -> None:
    model, columns = nx.load_model(f"hf:{name}"), ["question", "context"]

    def answered(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(answer=nx.predict(model, rows, text_column=columns, generate=32)[:, 0])

    def report(case: str, rows: pd.DataFrame, rule: str) -> None:
        gate.write_text(f"checks:\n  - grounded: {rule}")
        [outcome] = nx.check(gate, model, rows, text_column=columns, answer_column="answer").outcomes
        print(f"| {case} | {len(rows) - outcome.verdict.offenders.count} of {len(rows)} |")

    informed, uninformed = answered(table(True)), answered(table(False))
    right = informed[[word in answer for word, answer in zip(informed.word, informed.answer, strict=True)]]
    print("| Answers | Pass |\n|---|--:|")
    report("Right, with their passage named", right, "{passage: fact}")
    report("Right, with another passage named", right, "{passage: other}")
    report("Made up, since the context lacks the fact", uninformed, "{}")
    report("The same, with `min_support: 0`", uninformed, "{min_support: 0}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct", Path(folder) / "gate.yaml")
