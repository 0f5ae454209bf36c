from importlib.resources import files

import cv2
import numpy as np
import pytest
import torch

import pareg
from pareg.networks.unet import AttentionUNet
from pareg.pipelines.sequences.methods import unet


def test_the_bundle_has_the_weights_that_unet_ships():
    assert unet.SHIPPED.read_bytes() == (files("pareg") / "bundles/frame_registration/models/model.pt").read_bytes()


def test_a_model_file_is_logged_and_refused_where_another_network_runs():
    method = unet.Method(model=unet.SHIPPED)
    assert pareg.Stabilizer(method).described()["model"] == "unet.pt"
    with pytest.raises(pareg.InputError, match=r"model=unet\.pt of unet would have no effect"):
        pareg.Stabilizer(method.with_parts(network=AttentionUNet(fast=True)))


@pytest.mark.parametrize("method", ["spline", "unet", "sift"])
def test_no_random_generator_is_touched(movie, method):
    def draws(work):
        cv2.setRNGSeed(5)
        torch.manual_seed(5)
        work()
        return [*cv2.randu(np.zeros(3), 0, 1).ravel(), float(torch.rand(()))]

    assert draws(lambda: pareg.Stabilizer(method).correct(movie.frames[:2])) == draws(lambda: None)
