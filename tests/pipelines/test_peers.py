import itk
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import pareg


@pytest.mark.parametrize(
    ("method", "settings"), [("demons", {"iterations": (2,)}), ("elastix", {"iterations": 2, "samples": 200})]
)
def test_a_baseline_leaves_the_thread_counts_of_itk(method, settings):
    holder = sitk.ProcessObject if method == "demons" else itk.MultiThreaderBase
    picture = ndimage.gaussian_filter(np.random.default_rng(0).random((96, 96)) ** 40, 1.5)
    before = holder.GetGlobalDefaultNumberOfThreads()
    holder.SetGlobalDefaultNumberOfThreads(3)
    try:
        pareg.register(picture, picture, method=method, threads=1, **settings)
        assert holder.GetGlobalDefaultNumberOfThreads() == 3
    finally:
        holder.SetGlobalDefaultNumberOfThreads(before)
