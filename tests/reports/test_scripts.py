"""The viewer's arithmetic, run in the browser and compared with NumPy."""

from importlib.resources import files

import numpy as np
import pytest
import torch
from skimage.color import deltaE_ciede2000, rgb2lab

from pareg.core.grid import Grid
from pareg.reports import pair_viewer

CODES = np.random.default_rng(0).integers(0, 250, (7, 9, 11), np.uint8)
# Machado, Oliveira and Fernandes 2009, for linear RGB.
PROTANOPIA = np.array([[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]])
UNPACK = "async packed => [...(await unpack(packed)).codes]"


@pytest.fixture(scope="module")
def run(chromium):
    page = chromium.new_page()
    page.add_script_tag(content=(files("pareg.reports") / "static" / "volume.js").read_text("utf-8"))
    return page.evaluate


def volume(codes):
    return {"shape": list(codes.shape), "codes": codes.ravel().tolist()}


def test_sheets_unpack_to_the_same_codes(run, monkeypatch):
    monkeypatch.setattr(pair_viewer, "SHEET_PIXELS", 200)
    packed = pair_viewer._exact(CODES)
    assert len(packed["sheets"]) == 4
    assert run(UNPACK, packed) == CODES.ravel().tolist()


def test_volumes_keep_every_voxel_unless_that_is_too_large(run):
    values = torch.zeros(20, 32, 64)
    values[13, 20, 41] = 1
    grid, shown = Grid.regular(values.shape), pair_viewer.Shown(values, 0, 1)
    packed = pair_viewer._fitting({"fixed": shown}, grid, 6_000)["fixed"]
    assert np.argwhere(np.reshape(run(UNPACK, packed), packed["shape"]) > 25).tolist() == [[13, 20, 41]]

    noise = shown._replace(values=torch.rand(values.shape, generator=torch.Generator().manual_seed(0)))
    packed = pair_viewer._fitting({"fixed": noise}, grid, 6_000)["fixed"]
    assert 1_500 < 0.75 * len("".join(packed["sheets"])) < 6_000

    values[12:16, 16:24, 40:48] = 1
    packed = pair_viewer._packed(shown, 0.25, 90)
    assert np.argwhere(np.reshape(run(UNPACK, packed), packed["shape"]) > 128).mean(0).tolist() == [3, 4.5, 10.5]


@pytest.mark.parametrize("axis", range(3))
def test_a_slab_is_projected_like_numpy(run, axis):
    found = run("([volume, axis]) => [...project(volume, axis, [2, 5]).values]", [volume(CODES), axis])
    assert found == CODES.take(range(2, 5), axis).max(axis).ravel().tolist()


@pytest.mark.parametrize("axis", range(3))
def test_the_map_shows_the_worst_vessel_along_each_ray(run, axis):
    mask = np.random.default_rng(1).random((14, 18, 22)) < 0.1
    errors = CODES.repeat(2, 0).repeat(2, 1).repeat(2, 2) * mask
    script = "([mask, map, axis]) => [...projectWorst(listVoxels(mask), map, 1, axis, [3, 12]).values]"
    found = run(script, [volume(255 * mask), volume(CODES), axis])
    assert found == errors.take(range(3, 12), axis).max(axis).ravel().tolist()


def test_slabs_and_ticks(run):
    slabs = run("[[0.55, 0], [0.55, 0.3], [0.02, 0.5], [1, 0], [0.3, 1]].map(slab => slabSlices(10, ...slab))")
    assert slabs == [[5, 6], [4, 7], [0, 5], [9, 10], [0, 10]]
    assert run("roundTicks([0.75, 0.25], 6)") == [0.3, 0.4, 0.5, 0.6, 0.7]


def test_colours_differ_under_protanopia(run):
    def seen(colours):
        return rgb2lab((((np.array(colours) / 255) ** 2.2 @ PROTANOPIA.T).clip(0, 1)) ** (1 / 2.2))

    script = """() => {
      const [first, second] = [[0, 255, 0, 255], [0, 0, 255, 255]].map(values => ({ height: 1, width: 4, values }));
      const whole = { start: 0, span: 1 };
      return [...greenMagenta(first, second, { down: whole, right: whole }, 0).data];
    }"""
    overlay = np.reshape(run(script), (4, 4))[:, :3]
    for colours in map(seen, (overlay, [[0, 0, 0], *run("[0, 0.5, 1].map(mapColour)")])):
        first, second = np.triu_indices(4, 1)
        assert deltaE_ciede2000(colours[first], colours[second]).min() > 25
