import numpy as np
import pytest
from helpers import nexplain

MODEL = "input_shape: [2, 3, 4]\nlayers: [{type: max_pool, size: 2}, {type: flatten}, {weights: [1, 2, 3, 4]}]"
IMAGES = np.random.default_rng(0).integers(0, 255, (5, 2, 3, 4), np.uint8)


def predicted(write, array, *options):
    np.save("x.npy", array)
    return nexplain("predict", "--weights", write("m.yaml", MODEL), "--input", "x.npy", "--format", "csv", *options)


@pytest.mark.parametrize(
    "array", [IMAGES, IMAGES.reshape(5, -1), np.asfortranarray(IMAGES), IMAGES.astype(">f4"), IMAGES[0], IMAGES[:1]]
)
def test_images_read_as_their_flattened_rows(write, monkeypatch, array):
    monkeypatch.setattr("nexplain_cli.readers.tables.npy.BLOCK_CELLS", 50)
    expected = IMAGES[:, :, :2].reshape(5, 2, 2, 2, 2).max(axis=(2, 4)).reshape(5, 4) @ [1, 2, 3, 4]
    assert [float(row["y"]) for row in predicted(write, array).csv] == expected[: array.size // 24].tolist()


def test_other_columns_go_by_number(write):
    table = np.column_stack([np.arange(10.0, 15), IMAGES.reshape(5, -1)])
    assert [row["id"] for row in predicted(write, table, "--id", "0").csv] == ["10", "11", "12", "13", "14"]


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.moveaxis(IMAGES, 1, -1), ["[5, 3, 4, 2]", "[2, 3, 4]", "channels"]),
        (IMAGES[..., :3], ["24 features"]),
        (IMAGES[:0], ["no rows"]),
        (IMAGES.astype(object), ["object"]),
        (np.where(np.arange(5)[:, None] == 3, np.nan, np.ones(24)), ["row 3", "'fill'"]),
    ],
)
def test_bad_arrays(write, array, words):
    predicted(write, array).refused("x.npy", *words)


def test_damaged_files(write, tmp_path):
    predicted(write, IMAGES)
    for content, word in (((tmp_path / "x.npy").read_bytes()[:-1], "cut short"), (b"1,2,3", "not a .npy")):
        nexplain("predict", "--weights", "m.yaml", "--input", write("x.npy", content)).refused(word)


def test_a_table_of_the_wrong_width_is_not_one_long_row(write):
    np.save("x.npy", np.ones((2, 3)))
    model = write("m.yaml", "layers: [{weights: [1, 2, 3, 4, 5, 6]}]")
    nexplain("predict", "--weights", model, "--input", "x.npy").refused("[2, 3]", "6 features")
