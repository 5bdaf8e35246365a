"""A preprocessor and its network as one model, against the two live objects."""

import os

import numpy as np
import pandas as pd
import pytest
from helpers import nexplain
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, OrdinalEncoder, QuantileTransformer, StandardScaler

import nexplain_cli as nx
from nexplain_cli.errors import ExplanationWarning, InputError

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "plan": RANDOM.choice(["monthly", "yearly", "biennial"], 60),
        "tenure": RANDOM.uniform(1, 72, 60).round(1),
        "city": RANDOM.choice(["Oslo", "Bergen"], 60),
        "charges": RANDOM.normal(65, 20, 60).round(1),
    }
)
GAPPY = FRAME.mask(RANDOM.random(FRAME.shape) < 0.1)
NUMBERS, LEVELS = ["charges", "tenure"], ["plan", "city"]


def columns(numbers=None, levels=None, **options):
    parts = (numbers or StandardScaler(), NUMBERS), (levels or OneHotEncoder(), LEVELS)
    return make_column_transformer(*parts, **options)


PREPROCESSORS = {
    "usual": (columns(), FRAME),
    "sparse": (columns(sparse_threshold=1), FRAME),
    "pandas": (columns(None, OneHotEncoder(drop="first", sparse_output=False)).set_output(transform="pandas"), FRAME),
    "gaps": (
        columns(
            make_pipeline(SimpleImputer(add_indicator=True), MinMaxScaler()),
            make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")),
        ),
        GAPPY,
    ),
    "remainder": (make_column_transformer((OneHotEncoder(drop="if_binary"), LEVELS), remainder="passthrough"), FRAME),
    "mixing": (make_pipeline(columns(QuantileTransformer(n_quantiles=10)), PCA(3)), FRAME),
    "scaler": (StandardScaler(), FRAME[NUMBERS]),
}


def encoded(steps, frame):
    rows = steps.transform(frame)
    return np.asarray(rows.toarray() if hasattr(rows, "toarray") else rows, float)


def weight_file(folder, width):
    """Returns the path of a network with one hidden layer, and the same as a function."""
    first, second = np.random.default_rng(1).normal(size=(width, 9)), np.linspace(-1, 1, 9)[:, None]
    np.savez(folder / "net.npz", W1=first, b1=np.ones(9), W2=second, b2=np.ones(1))
    return folder / "net.npz", lambda rows: np.tanh(rows @ first + 1) @ second + 1


def assert_is_one_model(pair, frame, expected, folder, **options):
    model = nx.load_model(pair, **options)
    assert model.features == tuple(frame)
    model.save(folder / "m.yaml")
    frame.to_csv(folder / "x.csv", index=False)
    for each, rows in ((pair, frame), (folder / "m.yaml", folder / "x.csv")):
        outputs = nx.predict(each, rows, **options if each is pair else {})
        np.testing.assert_allclose(outputs, expected.reshape(len(frame), -1), atol=2e-5)
    assert nexplain("feature-importance", "--weights", folder / "m.yaml", "--input", folder / "x.csv").status == 0


@pytest.mark.parametrize("name", PREPROCESSORS)
def test_a_weight_file_follows_a_preprocessor(name, tmp_path):
    steps, frame = PREPROCESSORS[name]
    rows = encoded(steps.fit(frame), frame)
    path, network = weight_file(tmp_path, rows.shape[1])
    assert_is_one_model((steps, path), frame, network(rows), tmp_path, activation="tanh")


def test_scores_and_advice_are_in_raw_columns_and_units():
    steps = columns().fit(FRAME)
    linear = LogisticRegression().fit(steps.transform(FRAME), FRAME.tenure > 30)
    scores = nx.explain((steps, linear), FRAME).to_frame()
    np.testing.assert_allclose(scores.tenure, linear.coef_[0, 1] * steps.transform(FRAME)[:, 1], atol=1e-9)


def test_an_estimator_brings_its_threshold():
    steps = columns().fit(FRAME)
    last = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(
        rows := steps.transform(FRAME), FRAME.plan > "c"
    )
    assert list(nx.explain((steps, last), FRAME).predictions) == list(map(str, last.predict(rows)))


def test_one_bare_output_is_doubted_until_its_task_is_given(tmp_path, recwarn):
    pair = columns().fit(FRAME), weight_file(tmp_path, 7)[0]
    with pytest.warns(ExplanationWarning, match="unless task=.classifier. says it is a logit") as said:
        result = nx.explain(pair, FRAME)
    assert str(said[0].message) in result.notices
    recwarn.clear()
    for task in ("classifier", "regression"):
        assert nx.load_model(pair, task=task).task == task
    assert not recwarn


def test_classes_are_named_for_good(tmp_path):
    steps, (path, network) = columns().fit(FRAME), weight_file(tmp_path, 7)
    options = {"task": "classifier", "activation": "tanh"}
    nx.load_model((steps, path), outputs=["stays", "leaves"], **options).save(tmp_path / "m.yaml")
    expected = np.where(network(encoded(steps, FRAME)).ravel() > 0, "leaves", "stays")
    assert list(nx.explain(tmp_path / "m.yaml", FRAME).predictions) == list(expected)
    with pytest.raises(InputError, match="names 3"):
        nx.load_model((steps, path), outputs=list("abc"), **options)
    with pytest.raises(nx.InputError, match="'leaves' in another place"):
        nx.load_model(tmp_path / "m.yaml", outputs=["leaves", "stays"])


def test_the_networks_own_file_is_never_overwritten(tmp_path):
    steps, (path, _) = columns().fit(FRAME), weight_file(tmp_path, 7)
    own, _ = nx.convert(path, tmp_path / "own.yaml")
    before, model = own.read_bytes(), nx.load_model((steps, own), task="regression")
    with pytest.raises(InputError, match=r"own\.yaml"):
        model.save(own)
    assert own.read_bytes() == before
    assert nx.explain(model, FRAME).to_record()["settings"]["model_sha256"] is None


def test_pairs_that_do_not_fit_are_refused(tmp_path):
    steps, (path, _) = columns().fit(FRAME), weight_file(tmp_path, 5)
    linear = LogisticRegression().fit(FRAME[NUMBERS], FRAME.city)
    for pair, message in [
        ((steps, path), "gives 7 columns, and the network takes 5"),
        ((steps, linear), "gives 7 columns, and the network takes 2"),
        ((columns(), path), "the preprocessor has not been fitted"),
        ((linear, steps), r"comes first.*\(ColumnTransformer, LogisticRegression\)"),
    ]:
        with pytest.raises(InputError, match=message) as refusal:
            nx.explain(pair, FRAME)
        assert "black_box" not in str(refusal.value)


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    return module


def outputs_of(torch, module, rows):
    """Returns the outputs in evaluation mode. One step of training comes first, and the module stays in that mode."""
    rows = torch.tensor(rows).to(next(module.parameters()).dtype)
    module(rows)
    outputs = module.eval()(rows).detach().numpy()
    module.train()
    return outputs


@pytest.mark.frameworks
@pytest.mark.parametrize("name", PREPROCESSORS)
def test_a_module_follows_a_preprocessor(name, torch, tmp_path):
    (steps, frame), nn, number = PREPROCESSORS[name], torch.nn, list(PREPROCESSORS).index(name)
    width = (rows := encoded(steps.fit(frame), frame)).shape[1]
    first = nn.Dropout() if number % 3 == 2 else nn.BatchNorm1d(width)
    last = [nn.Linear(8, 2)] if number % 2 else [nn.Linear(8, 1), nn.Flatten(0)]
    module = nn.Sequential(first, nn.Linear(width, 8), nn.ReLU(), *last).to(torch.float64 if number > 3 else None)
    assert_is_one_model((steps, module), frame, outputs_of(torch, module, rows), tmp_path)
    assert module.training


@pytest.mark.frameworks
def test_ordinal_codes_feed_embeddings(torch, tmp_path):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.tables = torch.nn.ModuleList([torch.nn.Embedding(4, 3), torch.nn.Embedding(3, 2)])
            self.norm, self.out = torch.nn.BatchNorm1d(2), torch.nn.Linear(7, 1)

        def forward(self, rows):
            vectors = [table(rows[:, 2 + n].long() + 1) for n, table in enumerate(self.tables)]
            return self.out(torch.cat([self.norm(rows[:, :2]), *vectors], 1).tanh()).squeeze(-1)

    steps = columns(None, OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)).fit(FRAME)
    module, frame = Net(), FRAME.replace({"city": {"Oslo": "Bodø"}})
    assert_is_one_model((steps, module), frame, outputs_of(torch, module, encoded(steps, frame)), tmp_path)
    assert nx.explain((steps, module), FRAME).to_frame().plan.abs().min() > 0


@pytest.mark.frameworks
def test_advice_changes_the_live_decision(torch):
    steps, nn = columns().fit(FRAME), torch.nn
    module = nn.Sequential(nn.BatchNorm1d(7), nn.Linear(7, 8), nn.ReLU(), nn.Linear(8, 1, bias=False))
    module[3].weight.data = torch.tensor([[1.0, -1] * 4])
    logits = outputs_of(torch, module, encoded(steps, FRAME))
    row = FRAME.iloc[[abs(logits).argmin()]]
    [advice] = nx.counterfactual((steps, module), row, train=FRAME, task="classifier", freeze=LEVELS)
    changed = row.assign(**{name: change.after for name, change in advice.counterfactuals[0].changes.items()})
    before, after = module.eval()(torch.tensor(encoded(steps, pd.concat([row, changed]))).float())
    assert before * after < 0


@pytest.mark.frameworks
def test_an_autoencoders_error_is_taken_in_the_preprocessors_outputs(torch, tmp_path):
    steps, nn = columns().fit(FRAME), torch.nn
    module = nn.Sequential(nn.BatchNorm1d(7), nn.Linear(7, 2), nn.Tanh(), nn.Linear(2, 7))
    outputs = outputs_of(torch, module, rows := encoded(steps, FRAME))
    assert_is_one_model((steps, module), FRAME, outputs, tmp_path)
    errors = nx.feature_importance(tmp_path / "m.yaml", FRAME, target="reconstruction-error").values
    np.testing.assert_allclose(errors, ((outputs - rows) ** 2).mean(axis=1), atol=1e-5)


@pytest.mark.frameworks
def test_a_module_that_does_not_fit_is_refused(torch):
    steps = columns().fit(FRAME)
    with pytest.raises(
        InputError, match=r"gives 7 columns, and the network does not run on them as one tensor \(.*9x1"
    ):
        nx.explain((steps, torch.nn.Linear(9, 1)), FRAME)
    with pytest.raises(InputError, match="the preprocessor comes first"):
        nx.explain((torch.nn.Linear(7, 1), steps), FRAME)


@pytest.mark.frameworks
def test_a_step_that_cannot_be_converted_makes_a_black_box_of_the_raw_columns(torch):
    steps, module = columns(KNNImputer()).fit(GAPPY), torch.nn.Linear(9, 1)
    with pytest.raises(InputError, match=r"KNNImputer.*black_box=True"):
        nx.explain((steps, module), GAPPY)
    result = nx.explain((steps, module), GAPPY[:2], baseline=GAPPY[2:], black_box=True)
    assert list(result.to_frame()) == list(GAPPY)
    np.testing.assert_allclose(result.values, outputs_of(torch, module, encoded(steps, GAPPY[:2])).ravel(), atol=1e-4)


@pytest.mark.frameworks
@pytest.mark.parametrize("has_sigmoid", [False, True])
def test_a_black_boxs_small_logits_are_not_taken_for_probabilities(has_sigmoid, torch):
    steps, linear = columns().fit(FRAME), torch.nn.Linear(7, 1)
    linear.weight.data[:], linear.bias.data[:] = 0.01, 0.5
    module = torch.nn.Sequential(linear, *[torch.nn.Sigmoid()] * has_sigmoid)
    result = nx.explain((steps, module), FRAME[:2], baseline=FRAME, task="classifier", black_box=True)
    logits = encoded(steps, FRAME[:2]).sum(axis=1) / 100 + 0.5
    np.testing.assert_allclose(result.probabilities, 1 / (1 + np.exp(-logits)), atol=1e-6)
    rows = encoded(steps, FRAME)
    alone = nx.explain(module, rows[:2], baseline=rows, task="classifier", black_box=True)
    np.testing.assert_allclose(alone.probabilities, result.probabilities, atol=1e-6)


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
def test_a_keras_model_follows_a_preprocessor(tmp_path):
    os.environ.setdefault("KERAS_BACKEND", "jax")
    keras, (steps, frame) = pytest.importorskip("keras"), PREPROCESSORS["gaps"]
    rows, layers = encoded(steps.fit(frame), frame), keras.layers
    network = keras.Sequential([keras.Input((9,)), layers.BatchNormalization(), layers.Dense(1, "sigmoid")])
    network(rows, training=True)
    assert_is_one_model((steps, network), frame, np.asarray(network(rows)), tmp_path)
    assert nx.load_model((steps, network)).task == "classifier"
    with pytest.raises(InputError, match="gives 7 columns, and the network takes 9"):
        nx.load_model((columns().fit(FRAME), network))
