"""CLIP, against what transformers gave for the same folders."""

import pickle

import numpy as np
import pandas as pd
import pytest
from clip_models import CONFIGS, TEXT, TEXTS, recorded, write_model
from helpers import nexplain, sample
from hub_image_models import picture

import nexplain_cli as nx

CLASSES = TEXTS[:4]


@pytest.fixture
def photo(tmp_path):
    picture().save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.fixture
def folder(tmp_path):
    return write_model(tmp_path / "clip")


@pytest.mark.parametrize("name", CONFIGS)
def test_both_towers_and_the_logits_match_the_framework(tmp_path, photo, name):
    model, expected = pickle.loads(pickle.dumps(nx.load_model(write_model(tmp_path, name)))), recorded(name)
    assert (model.task, model.assumptions) == ("encoder", ())
    np.testing.assert_allclose(nx.predict(model, photo), expected["image"], atol=2e-5)
    with pytest.warns(nx.ExplanationWarning, match="24 tokens"):
        np.testing.assert_allclose(nx.predict(model, TEXTS), expected["texts"], atol=2e-5)
    np.testing.assert_allclose(nx.predict(model, photo, classes=CLASSES)[0], expected["logits"][0][:4], atol=2e-4)


def test_classes_make_a_classifier_that_can_be_kept(folder, photo, tmp_path):
    logits, model = np.array(recorded("new")["logits"][0][:4]), nx.load_model(folder, classes=CLASSES)
    nx.convert(model, tmp_path / "kept.yaml")
    for each in (model, tmp_path / "kept.yaml"):
        result = nx.explain(each, photo, classes=CLASSES)
        assert (result.method, result.targets[0], len(result.parts[0])) == ("cam", CLASSES[logits.argmax()], 16)
        assert result.passed.all() and result.values[0] == pytest.approx(logits.max() - logits.mean(), abs=2e-4)
    assert nx.contrib(model, photo, at="heads").passed.all()


@pytest.mark.parametrize("explain", [nx.explain, nx.contrib])
def test_an_image_and_a_text_are_compared_from_either_side(folder, photo, explain, monkeypatch):
    cosine, model = recorded("new")["cosines"][0], nx.load_model(folder)
    monkeypatch.chdir(photo.parent)
    (photo.parent / "a cat").mkdir()
    of_image, of_text = explain(model, photo, similar_to="a cat"), explain(model, "A cat", similar_to=picture())
    assert (of_image.scored, of_text.scored, of_text.names()) == ("patch", "word", ["a", "cat"])
    for result in (of_image, of_text):
        assert result.passed.all() and result.values[0] == pytest.approx(cosine, abs=2e-5) and result.scores.all()
    for row in (photo, "a dog"):
        assert explain(model, row, similar_to=row).values[0] == pytest.approx(1, abs=1e-5)


def test_words_after_an_end_token_count_for_nothing(folder, photo):
    scores = nx.contrib(folder, "a dog? a cat", similar_to=photo).scores[0]
    assert scores[:2].all() and not scores[3:].any()


def test_the_rows_choose_the_tower(folder, photo, write):
    image, text = recorded("new")["image"], recorded("new")["texts"][:1]
    table = pd.DataFrame({"image": [str(photo)], "caption": ["a cat"]})
    for rows, options, expected in (
        ([str(photo)], {}, image),
        (table, {"ignore": "caption"}, image),
        (table, {"text_column": "caption", "ignore": "image", "dtype": "float64"}, text),
        (table.caption, {}, text),
        (write("texts.txt", "a cat\n"), {}, text),
    ):
        np.testing.assert_allclose(nx.predict(folder, rows, **options), expected, atol=2e-5)
    shown = nexplain("feature-importance", "--weights", folder, "--text", "a cat", "--similar-to", photo).out
    assert "Cosine similarity to 'photo.png'" in shown


def test_refusals(folder, photo, tmp_path):
    clip, two = ("feature-importance", "--weights", folder), ("--class", "a", "--class", "b")
    nexplain("predict", *sample("wine"), *two).refused("--class needs", "--target")
    nexplain(*clip, "--text", "a cat", *two).refused("classifier of images")
    nexplain(*clip, "--text", "a cat", "--context", "a dog").refused("one text")
    for options, words in (
        (two[:2], "one class"),
        (two[:2] * 2, "twice"),
        ((*two, "--class", TEXTS[-1]), "longer than"),
        ((*two, "--similar-to", "a"), "--similar-to"),
        (("--similar-to", "a", "--layer", "norm"), "only at the outputs"),
        (("--similar-to", "gone.png"), "gone.png"),
    ):
        nexplain(*clip, "--input", photo, *options).refused(words)
    nexplain("convert", "--weights", folder, "--text-column", "a", "--output", tmp_path / "m.yaml").refused("published")
    for changes, words in (
        ({"architectures": ["CLIPForImageClassification"]}, "both of its towers"),
        ({"text_config": TEXT | {"eos_token_id": 7}}, "eos_token_id"),
    ):
        nexplain("inspect", "--weights", write_model(folder, **changes)).refused(words)


@pytest.mark.frameworks
def test_a_live_model_or_its_pipeline(folder, photo):
    import transformers

    model, tokenizer = (
        transformers.CLIPModel.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    images, expected = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil"), recorded("new")
    pipeline = transformers.pipeline(
        "zero-shot-image-classification", model, tokenizer=tokenizer, image_processor=images
    )
    for live in ((model, transformers.CLIPProcessor(images, tokenizer)), pipeline):
        np.testing.assert_allclose(
            nx.predict(live, [picture()], classes=CLASSES)[0], expected["logits"][0][:4], atol=2e-4
        )
        result = nx.explain(nx.load_model(live), "a cat", similar_to=photo)
        assert result.values[0] == pytest.approx(expected["cosines"][0], abs=2e-5)
    with pytest.raises(nx.InputError, match="tokenizer"):
        nx.load_model((model, images))
