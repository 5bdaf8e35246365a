"""The mean baseline leaves out the steps that a framework's own masks hide, and padding scores nothing."""

import numpy as np
import pytest

import nexplain_cli as nx

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
LENGTHS = np.array([6, 6, 4, 4, 4])
SHOWN = np.arange(6) < LENGTHS[:, None]
# What is shown has a mean of 1 at every step.
STEPS = np.where(SHOWN, np.array([1.5, 0.5, 1, 1, 1])[:, None], -999)[..., None].astype("float32")


def base(model, rows):
    return nx.feature_importance(model, rows, rows=0, target=0, baseline="mean").bases.item()


@pytest.mark.parametrize("length", [6, None])
def test_keras_masking(length):
    import keras

    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential([keras.Input((length, 1)), layers.Masking(-999.0), layers.LSTM(3), layers.Dense(1)])
    assert base(model, STEPS) == pytest.approx(model.predict(np.ones((1, 6, 1)), verbose=0).item(), abs=1e-5)


@pytest.mark.parametrize("kind", ["pooling", "attention", "packing"])
def test_pytorch_masks_and_lengths(kind):
    import torch
    from torch import nn

    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Linear(1, 4), nn.Linear(4, 1)
            self.attention, self.gru = nn.MultiheadAttention(4, 2, batch_first=True), nn.GRU(1, 4, batch_first=True)

        def forward(self, steps, mask):
            if kind == "packing":
                packed = nn.utils.rnn.pack_padded_sequence(steps, mask, batch_first=True)
                outputs, state = self.gru(packed)
                return self.last(state[-1] + nn.utils.rnn.pad_packed_sequence(outputs, True)[0].sum(1))
            hidden, weights = self.first(steps).tanh(), mask[..., None].float()
            if kind == "attention":
                hidden = self.attention(hidden, hidden, hidden, key_padding_mask=~mask, need_weights=False)[0]
            return self.last((hidden * weights).sum(1) / weights.sum(1))

    torch.manual_seed(0)
    model, mask = Masked().eval(), torch.tensor(LENGTHS if kind == "packing" else SHOWN)
    wanted = model(torch.ones(1, 6, 1), mask[:1]).item()
    assert base(model, (torch.tensor(STEPS), mask)) == pytest.approx(wanted, abs=1e-5)


def test_token_ids_for_a_keras_model_of_any_length():
    import keras

    keras.utils.set_random_seed(0)
    layers, ids = keras.layers, np.array([[1, 2, 3, 0, 0], [4, 5, 6, 7, 8]])
    model = keras.Sequential(
        [keras.Input((None,), dtype="int32"), layers.Embedding(9, 4, mask_zero=True), layers.GRU(3)]
    )
    assert nx.predict(model, ids) == pytest.approx(model.predict(ids, verbose=0), abs=1e-5)
    assert not nx.feature_importance(model, ids).scores[0, 3:].any()
