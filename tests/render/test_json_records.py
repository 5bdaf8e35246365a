"""The quick writers of JSON and CSV give the bytes of the plain ones."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nexplain_cli.core.results.records import Document, Frame, Keyed, Records
from nexplain_cli.render.files import document_file, json_items, to_json

texts = st.one_of(st.sampled_from(["%b", "%", ",", '"', "],[", "\x1b\x7f", "\n"]), st.text(max_size=3))


@given(st.data(), st.integers(1, 4), st.lists(texts, max_size=4, unique=True), st.sampled_from(["f4", "f8"]))
def test_records_are_written_as_their_dictionaries_would_be(data, rows, names, dtype):
    def words():
        return np.array(data.draw(st.lists(st.none() | texts, min_size=rows, max_size=rows)), object)

    others = {place: words() for place in range(len(names)) if data.draw(st.booleans())}
    columns = {
        "row": np.arange(rows),
        "id": words(),
        "absent": None,
        "value": data.draw(arrays(dtype, rows)),
        "passed": data.draw(arrays(bool, rows)),
        "span": np.array([{"text": word} for word in words()], object),
        "parts": [[{"text": word}] for word in words()],
        "inputs": Keyed(tuple(names), data.draw(arrays(dtype, (rows, len(names)))), others),
    }
    records = Records({key: columns[key] for key in data.draw(st.permutations(list(columns)))})
    assert json_items(records, b",\n") == b",\n".join(map(to_json, records))


@given(arrays("f8", st.tuples(st.integers(1, 4), st.integers(1, 4))))
def test_a_matrix_is_written_as_its_columns_would_be(matrix):
    def written(parts):
        block = SimpleNamespace(frame=lambda: Frame(["x"] * matrix.shape[1], parts))
        return b"".join(document_file(Document(dict, "rows", [block], dict), "csv"))

    assert written([matrix]) == written(list(matrix.T))
