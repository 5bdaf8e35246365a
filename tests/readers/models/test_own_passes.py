"""Live models that are explained through their own forward passes, against those passes made by hand."""

import numpy as np
import pytest
from hub_models import BERT, SIZES, WORDS, add_modules, write_model
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import nexplain_cli as nx

TEXT, SHORTER = "the plot was good", ["plot was good", "the was good", "the plot good", "the plot was"]
SETTINGS = BERT | SIZES | {"initializer_range": 0.3, "bos_token_id": 0, "eos_token_id": 2}
frameworks = pytest.mark.frameworks
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def hub(torch):
    return pytest.importorskip("transformers")


def made(hub, family, head, **settings):
    live = getattr(hub, f"AutoModel{head}").from_config(hub.AutoConfig.for_model(family, **SETTINGS | settings))
    names = {"model_input_names": ["input_ids", "attention_mask"]}
    return live, hub.BertTokenizer({word: n for n, word in enumerate(WORDS)}, **names)


def assert_occlusion(model, value_of, **options):
    result = nx.feature_importance(model, [TEXT], method="occlusion", **options)
    assert result.settings["black_box"] and result.values[0] == pytest.approx(value_of(TEXT), abs=1e-4)
    np.testing.assert_allclose(result.scores[0], [value_of(TEXT) - value_of(each) for each in SHORTER], atol=1e-4)


@pytest.mark.parametrize("last", [LogisticRegression, LinearSVC])
def test_a_pipeline_of_tf_idf(last):
    texts, labels = [TEXT, "a bad plot", "good acting", "it was bad"], ["yes", "no"] * 2
    pipeline = make_pipeline(TfidfVectorizer(), last()).fit(texts, labels)
    scores = getattr(pipeline, "predict_proba", pipeline.decision_function)
    assert_occlusion(model := nx.load_model(pipeline), lambda text: scores([text]).ravel()[-1])
    assert model.task == "classifier" and model.outputs == ("no", "yes")


def test_the_choice_is_refused_where_there_is_none(tmp_path):
    with pytest.raises(nx.InputError, match="says how a live model"):
        nx.load_model(write_model(tmp_path), black_box=True)
    with pytest.raises(nx.InputError, match="can only be a black box"):
        nx.predict(lambda texts: list(map(len, texts)), [TEXT], black_box=False)


def test_the_refusal_of_another_family_names_this_route(tmp_path):
    with pytest.raises(nx.InputError, match=r"nystromformer.*\(model, tokenizer\).*own forward passes"):
        nx.load_model(write_model(tmp_path, model_type="nystromformer"))


@frameworks
@pytest.mark.parametrize(
    ("family", "settings", "asked"),
    [("fnet", {}, None), ("bert", {}, True), ("gpt_neox", {"pad_token_id": None}, None)],
)
def test_a_classifier_gives_its_logits_unpadded_and_is_left_as_it_was(hub, monkeypatch, family, settings, asked):
    live, tokenizer = made(hub, family, "ForSequenceClassification", **settings)
    for method in ("__deepcopy__", "save_pretrained"):
        monkeypatch.setattr(type(live), method, lambda *given: pytest.fail("it was copied"), raising=False)
    model = nx.load_model((live, tokenizer), black_box=asked)
    result = nx.explain(model, [TEXT, "bad , " * 100])
    assert live.training and result.passed.all() and "truncated" in str(result.warnings)

    def margin(text):
        return np.diff(live.eval()(tokenizer(text, return_tensors="pt").input_ids).logits.detach()).item()

    assert_occlusion(model, margin)
    with pytest.raises(nx.InputError, match="needs a model's layers"):
        nx.contrib(model, [TEXT])


@frameworks
def test_a_large_model_in_half_precision_is_not_copied(hub, torch, monkeypatch):
    live, tokenizer = made(hub, "bert", "ForSequenceClassification")
    monkeypatch.setattr("nexplain_cli.readers.models.live.transformers_model.MOST_COPIED", 100)
    result = nx.explain(hub.pipeline("text-classification", live.to(torch.bfloat16), tokenizer=tokenizer), [TEXT])
    assert result.settings["black_box"] and result.passed.all() and live.dtype == torch.bfloat16
    assert not nx.load_model((live, tokenizer), black_box=False).is_black_box


@frameworks
@pytest.mark.parametrize("head", ["", "ForMaskedLM"])
def test_an_encoder_gives_the_mean_of_its_states(hub, head):
    live, tokenizer = made(hub, "albert", head)
    states = live.eval().base_model(**tokenizer(TEXT, return_tensors="pt")).last_hidden_state.detach()
    np.testing.assert_allclose(nx.predict((live, tokenizer), [TEXT]), states.mean(1), atol=1e-5)


@frameworks
@pytest.mark.parametrize("head", ["ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"])
def test_its_own_passes_give_what_its_conversion_gives(hub, head):
    live, tokenizer = made(hub, "bert", head, id2label={0: "B-NAME", 1: "B-PLACE"})
    tokenizer.model_input_names = ["input_ids", "token_type_ids"]
    own, converted = (
        nx.feature_importance((live, tokenizer), ["bad plot"], context="the acting was good", black_box=choice)
        for choice in (True, False)
    )
    assert own.passed.all() and list(own.targets) == list(converted.targets) and abs(own.scores).max() > 0.01
    np.testing.assert_allclose(own.scores, converted.scores, atol=1e-4)


@frameworks
def test_a_tokenizer_without_offsets(hub):
    live, tokenizer = made(hub, "albert", "ForSequenceClassification", vocab_size=384)[0].eval(), hub.ByT5Tokenizer()

    def margin(text):
        return np.diff(live(**tokenizer(text, return_tensors="pt")).logits.detach()).item()

    assert_occlusion((live, tokenizer), margin)
    assert "truncated" in str(nx.feature_importance((live, tokenizer), ["a" * 200]).warnings)


@frameworks
def test_a_segmenter(hub):
    image = pytest.importorskip("PIL.Image").fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8))
    sizes = {"depths": [1], "sr_ratios": [1], "hidden_sizes": [8], "num_attention_heads": [1], "num_encoder_blocks": 1}
    live = hub.SegformerForSemanticSegmentation(hub.SegformerConfig(**sizes, num_labels=3, initializer_range=0.3))
    processor = hub.SegformerImageProcessorPil(size={"height": 32, "width": 32})
    logits = live.eval()(**processor(image, return_tensors="pt")).logits.detach()[0]
    wins = logits.argmax(0) == (commonest := int(logits.argmax(0).flatten().mode().values))
    result = nx.feature_importance((live, processor), [image], target=f"LABEL_{commonest}", patch=16)
    assert result.passed.all() and result.values[0] == pytest.approx(float(logits[commonest][wins].mean()), abs=1e-3)


@frameworks
def test_a_sentence_transformer(torch, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    live = library.SentenceTransformer(str(add_modules(write_model(tmp_path / "encoder", head="Model"))))
    assert_occlusion(live, lambda text: live.encode(text) @ live.encode("bad"), similar_to="bad")
    live = library.CrossEncoder(str(write_model(tmp_path / "pairs")))
    found = nx.predict(live, [(TEXT, "bad")], text_column=["a", "b"])
    np.testing.assert_allclose(
        found, nx.predict(tmp_path / "pairs", [(TEXT, "bad")], text_column=["a", "b"]), atol=1e-5
    )


@frameworks
def test_a_model_of_peft(hub):
    peft, (live, tokenizer) = pytest.importorskip("peft"), made(hub, "bert", "ForSequenceClassification")
    live = peft.get_peft_model(live, peft.LoraConfig(task_type="SEQ_CLS", use_dora=True, init_lora_weights=False))
    expected = live.eval()(**tokenizer(TEXT, return_tensors="pt")).logits.detach()
    np.testing.assert_allclose(nx.predict((live, tokenizer), [TEXT]), expected, atol=1e-5)


@frameworks
@pytest.mark.parametrize("processor", ["Beit", "PoolFormer"])
def test_an_image_classifier(hub, processor):
    image = pytest.importorskip("PIL.Image").fromarray(np.random.default_rng(0).integers(0, 256, (20, 24, 3), np.uint8))
    live = hub.BeitForImageClassification(hub.BeitConfig(**BERT, image_size=16, patch_size=8, initializer_range=0.3))
    sides = {"height": 16, "width": 16}
    processor = getattr(hub, f"{processor}ImageProcessorPil")(size=sides, crop_size=sides)
    result = nx.feature_importance((live, processor), [image], patch=8)
    expected = np.diff(live.eval()(**processor(image, return_tensors="pt")).logits.detach()).item()
    assert result.settings["black_box"] and result.passed.all() and result.values[0] == pytest.approx(expected, 1e-3)
    assert len(result.parts[0]) == (4 if "Beit" in type(processor).__name__ else 9)


@frameworks
@pytest.mark.parametrize(("family", "is_black_box"), [("gpt_neox", True), ("mamba", True), ("llama", False)])
def test_a_language_model(hub, torch, tmp_path, family, is_black_box):
    live, tokenizer = made(hub, family, "ForCausalLM", eos_token_id=None)
    model, answer = nx.load_model((live, tokenizer)), [WORDS.index("bad"), WORDS.index("act")]
    assert model.is_black_box == is_black_box

    def log_probability(text):
        logits = live.eval()(torch.tensor([tokenizer.encode(text) + answer])).logits[0, -3:-1]
        return logits.log_softmax(-1)[[0, 1], answer].sum().item()

    assert_occlusion(nx.load_model((live, tokenizer), black_box=True), log_probability, answer="bad act")
    ids = tokenizer.encode(TEXT)
    written = live.generate(torch.tensor([ids]), max_new_tokens=5, do_sample=False)[0, len(ids) :].tolist()
    result = nx.feature_importance(model, [TEXT], generate=5)
    assert result.passed.all() and "".join(result.targets) == tokenizer.backend_tokenizer.decode(written, False)
    nx.report(model, [TEXT], tmp_path / "page.html")
    assert ("outputs alone" in (tmp_path / "page.html").read_text()) == is_black_box


@frameworks
def test_any_module_can_be_asked_to_run_as_it_is(torch):
    module, rows = torch.nn.Sequential(torch.nn.Linear(3, 1), torch.nn.Dropout()), np.eye(3)
    result = nx.feature_importance(module, rows, baseline="zero", black_box=True)
    assert result.settings["black_box"] and module.training
    np.testing.assert_allclose(result.scores, rows * module[0].weight.detach().numpy(), atol=1e-6)
