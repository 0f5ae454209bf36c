import subprocess
import sys

import numpy as np
import pytest
import torch

from pareg.core.similarity import ParzenMutualInformationLoss, SecondDerivativePenalty
from pareg.networks.siren import Siren
from pareg.networks.unet import AttentionUNet


@pytest.mark.parametrize(
    ("levels", "fast", "shape"), [(4, False, (37, 101)), (6, False, (37, 101)), (4, True, (10, 26))]
)
def test_any_frame_size_works_and_weights_tell_the_network(levels, fast, shape):
    network, pair = AttentionUNet([8] * levels, fast), torch.rand(1, 2, 37, 101)
    assert network(pair).shape == (1, 2, *shape)
    assert torch.equal(AttentionUNet.from_weights(network.state_dict())(pair), network(pair))


def test_the_published_siren():
    network = Siren()
    assert [tuple(layer.weight.shape) for layer in network.hidden] == [(300, 3)] + [(300, 300)] * 5
    assert 0.16 < network.hidden[0].weight.abs().max() <= 0.5 / 3
    points = torch.rand(5, 3)
    torch.testing.assert_close(network.output(network.basis(points)), network(points))


def test_mutual_information_sees_dependence_and_not_only_histograms():
    image = torch.randint(4, (1, 1, 100, 100), generator=torch.Generator().manual_seed(0)) / 3
    loss = ParzenMutualInformationLoss()
    assert float(loss(1 - image, image)) == pytest.approx(-np.log(4), abs=0.01)
    assert float(loss(image.mT, image)) == pytest.approx(0, abs=0.01)
    assert loss(torch.zeros_like(image), image).isfinite()


def test_the_penalty_is_the_second_derivative():
    y, x = torch.meshgrid(torch.arange(9.0), torch.arange(9.0), indexing="ij")
    assert float(SecondDerivativePenalty()(torch.stack([y**2 + 3 * x, x * y])[None])) == pytest.approx(4 / 2)


def test_core_and_networks_import_without_monai_or_itk():
    script = """
import pkgutil, sys, importlib, pareg.core, pareg.networks
sys.modules.update(monai=None, itk=None, SimpleITK=None)
for package in (pareg.core, pareg.networks):
    for module in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
