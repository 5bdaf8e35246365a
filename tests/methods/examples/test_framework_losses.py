"""The losses without labels, on models that PyTorch exports, against its own gradients."""

import numpy as np
import pytest

import nexplain_cli as nx

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
RANDOM = np.random.default_rng(0)
ROWS, VIEWS = RANDOM.uniform(size=(2, 5, 4, 2)).astype(np.float32)


def exported(path, modules, forward, outputs=None):
    import torch

    class Network(torch.nn.ModuleList):
        def forward(self, x):
            return forward(*self, x)

    torch.manual_seed(0)
    network = Network(modules).eval()
    for parameter in network.parameters():  # an exporter would merge the biases that start as zeros
        torch.nn.init.normal_(parameter, std=0.5)
    torch.onnx.export(network, (torch.tensor(ROWS),), path, output_names=outputs, dynamo=False)
    return network


def assert_tracin(path, network, losses, **options):
    import torch

    weights = list(network.parameters())
    per_row = (torch.autograd.grad(loss, weights, retain_graph=True) for loss in losses)
    gradients = torch.stack([torch.cat([part.ravel() for part in parts]) for parts in per_row])
    found = nx.example_importance(path, ROWS, ROWS, method="tracin", parameters="all", **options)
    scores, wanted = np.take_along_axis(found.scores, np.argsort(found.examples), axis=1), gradients @ gradients.T
    np.testing.assert_allclose(found.losses, losses.detach(), rtol=1e-5)
    np.testing.assert_allclose(scores, wanted, atol=1e-4 * float(wanted.max()))


def test_mae_of_a_recurrent_autoencoder(tmp_path):
    import torch
    from torch import nn

    def forward(encoder, decoder, output, x):
        return output(decoder(encoder(x)[0][:, -1:].repeat(1, 4, 1))[0])

    modules = [nn.LSTM(2, 3, batch_first=True), nn.GRU(3, 4, batch_first=True), nn.Linear(4, 2)]
    network, rows = exported(tmp_path / "m.onnx", modules, forward), torch.tensor(ROWS)
    assert_tracin(tmp_path / "m.onnx", network, (network(rows) - rows).abs().mean((1, 2)), loss="mae")


def test_elbo_of_a_model_that_samples(tmp_path):
    import torch
    from torch import nn

    def forward(convolution, heads, decoder, x):
        mean, spread = heads(convolution(x).tanh().flatten(1)).chunk(2, dim=1)
        noise = torch.randn_like(mean) if torch.onnx.is_in_onnx_export() else 0
        return mean, spread, decoder(mean + (spread / 2).exp() * noise).sigmoid().view(-1, 4, 2)

    modules = [nn.Conv1d(4, 5, 2), nn.Linear(5, 4), nn.Linear(2, 8)]
    network, rows = exported(tmp_path / "m.onnx", modules, forward, ["mu", "v", "x"]), torch.tensor(ROWS)
    (tmp_path / "m.yaml").write_text("from: m.onnx\nvariational: {reconstruction: x, mean: mu, log_variance: v}")
    mean, spread, rebuilt = network(rows)
    codes, prior = torch.distributions.Normal(mean, (spread / 2).exp()), torch.distributions.Normal(0, 1)
    error = nn.functional.binary_cross_entropy(rebuilt, rows, reduction="none").sum((1, 2))
    assert_tracin(
        tmp_path / "m.yaml", network, error + 4 * torch.distributions.kl_divergence(codes, prior).sum(1), beta=4
    )


def test_contrastive_loss_of_a_transformer(tmp_path):
    import torch
    from torch import nn

    modules = [nn.Linear(2, 4), nn.TransformerEncoderLayer(4, 2, 6, batch_first=True)]
    network = exported(tmp_path / "m.onnx", modules, lambda wider, block, x: block(wider(x)).mean(1))
    first, second = (nn.functional.normalize(network(torch.tensor(rows))) for rows in (ROWS, VIEWS))
    logits = torch.where(torch.eye(5).bool(), first @ second.T, first @ first.detach().T) / 0.5
    losses = nn.functional.cross_entropy(logits, torch.arange(5), reduction="none")
    assert_tracin(tmp_path / "m.onnx", network, losses, views=VIEWS, train_views=VIEWS)
