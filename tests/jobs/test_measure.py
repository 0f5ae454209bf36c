import csv

import numpy as np
import pytest
import torch
from scipy import ndimage

import pareg
from pareg.core.image import Volume
from pareg.evaluation.phantoms import Breast, Visit
from pareg.evaluation.phantoms.breast import LIT_DEPTH, SIGMAS
from pareg.io.formats import write_image
from pareg.io.layout import read_image
from pareg.measurement.diameters import full_widths


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A follow-up in a larger cup, where a vessel is gone, another is narrower, and the lesion has shrunk."""
    folder, breast = tmp_path_factory.mktemp("study"), Breast(2)
    shallow = [
        n for n, vessel in enumerate(breast.vessels) if vessel.generation == 1 and vessel.points[:, 2].max() < 40
    ]
    first = Visit(missed=0, lesion_mm=14)
    second = Visit.repositioned(3, missed=0, lesion_mm=14 * 0.7, shift_mm=(0, 0, 14), widths={shallow[0]: 0})
    for name, visit in (("fixed", first), ("moving", second)):
        write_image(folder / f"{name}.nii", breast.scan(visit))
    result = pareg.register(folder / "fixed.nii", folder / "moving.nii", folder / "out", report=False)
    return breast, second, shallow[0], result, pareg.measure(folder / "out")


def test_a_removed_vessel_is_lost_and_tissue_that_left_the_light_is_not(study):
    breast, visit, removed, _, measured = study
    changes = read_image(measured.folder / "changes.nii.gz")
    lost = Volume(torch.from_numpy(ndimage.binary_dilation(changes.values == 1)).float(), changes.grid)
    assert lost.at(breast.vessels[removed].points).mean() > 0.5
    everything = np.concatenate([vessel.points[::5] for vessel in breast.vessels])
    left = everything[(breast.moved(everything, visit)[:, 2] > LIT_DEPTH) & (everything[:, 2] < LIT_DEPTH - 4)]
    assert len(left) > 100
    assert not lost.at(left).any()
    assert rows(measured.folder / "changes.csv")[0]["change"] == "lost"
    assert (changes.values == 2).sum() < 0.3 * (changes.values == 1).sum()


def test_a_shrinking_lesion_keeps_its_change(study):
    breast, *_, result, _ = study

    def diameter(image):
        distance = np.linalg.norm(image.grid.points() - breast.lesion, axis=-1)
        solid = ndimage.binary_opening(image.values > np.median(image.values[distance < 3]) / 2, iterations=2)
        return (solid & (distance < 10)).sum() ** (1 / 3)

    assert diameter(result.registered) / diameter(result.review.fixed.image) == pytest.approx(0.7, abs=0.05)


def test_a_narrowing_vessel_keeps_its_change(tmp_path):
    breast = Breast(2, 0.4, extent=0.4)
    # Little squeezing: any warp, the true one too, widens a vessel by as much as the tissue around it was compressed.
    first, second = Visit(missed=0), Visit.repositioned(3, missed=0, squeeze_mm=0.3, widths={0: 0.7})
    write_image(tmp_path / "fixed.nii", breast.scan(first))
    write_image(tmp_path / "moving.nii", breast.scan(second))
    result = pareg.register(tmp_path / "fixed.nii", tmp_path / "moving.nii", tmp_path / "out", report=False)
    line = breast.vessels[0].points
    tangents = np.gradient(line, axis=0)
    sideways = np.cross(tangents, line - [92, 92, 96])
    kept = (np.abs(line[:, :2] - 92) < 25).all(1)
    profile = (
        line[kept, None]
        + np.arange(-4, 4, 0.05)[:, None] * (sideways / np.linalg.norm(sideways, axis=1, keepdims=True))[kept, None]
    )
    index = np.moveaxis(breast.grid.to_index(profile), -1, 0)
    images = result.review.fixed.image, result.registered
    widths = 0.05 * full_widths(np.array([np.median(ndimage.map_coordinates(own.values, index), 0) for own in images]))
    assert widths[0] == pytest.approx(2.355 * SIGMAS[0], rel=0.1)
    assert widths[1] / widths[0] == pytest.approx(0.7, abs=0.05)


def test_volumes_are_measured_in_each_scans_own_space(pair, tmp_path):
    larger = pareg.Grid.regular(pair.fixed.grid.shape, 1.6 * 1.1)
    write_image(tmp_path / "larger.nii", pareg.Image(pair.fixed.values, larger))
    pareg.register(pair.files[0], tmp_path / "larger.nii", tmp_path / "out", report=False)
    (tmp_path / "half.json").write_text('[{"name": "left", "box": [[0, 0, 0], [92, 184, 80]]}]')
    whole, half = (
        pareg.measure(tmp_path / "out", rois=rois, overwrite=True).summary for rois in (None, tmp_path / "half.json")
    )
    assert whole[0]["moving_volume_mm3"] / whole[0]["fixed_volume_mm3"] == pytest.approx(1.331, rel=0.08)
    assert sum(row["fixed_volume_mm3"] for row in whole[1:]) == pytest.approx(whole[0]["fixed_volume_mm3"])
    assert 0.2 < half[0]["fixed_volume_mm3"] / whole[0]["fixed_volume_mm3"] < 0.8


def test_a_map_counts_where_its_header_puts_it_and_takes_no_other_quantitys_place(pair, tmp_path):
    """The sO2 is stored from right to left, and is 0 in every second slice, as where a program found no signal."""
    grid, values = pair.fixed.grid, pair.fixed.values
    so2 = np.where(grid.points()[..., 0] < 92, 0.9, 0.5).astype("f4")
    so2[::2] = 0
    flip = np.eye(4)
    flip[2, 2:] = -1, grid.shape[2] - 1
    maps = {"so2": pareg.Image(so2[..., ::-1].copy(), pareg.Grid(grid.shape, grid.affine @ flip))}
    maps |= {name: pareg.Image(values * 100, grid) for name in ("signal", "volume", "at_0.5", "at_0.8")}
    for name, image in maps.items():
        write_image(tmp_path / f"{name}.nii", image)
    also, quick = [tmp_path / f"{name}.nii" for name in maps], {"report": False, "patches": 600}
    pareg.register(pair.files[0], pair.files[0], tmp_path / "out", also=also, **quick)
    (tmp_path / "left.json").write_text('[{"name": "left", "box": [[0, 0, 0], [80, 184, 80]]}]')
    row = pareg.measure(tmp_path / "out", rois=tmp_path / "left.json").summary[0]
    assert row["moving_so2"] == pytest.approx(0.9, abs=0.002)
    assert [row["mean_signal_change_percent"], row["volume_change_percent"]] == pytest.approx([0, 0], abs=1)
    assert row["moving_also_signal"] == row["moving_also_volume"] == row["moving_at_0.5"] == row["moving_at_0.8"] > 0


def test_a_scan_that_has_changed_since_is_refused(refused, movie, tmp_path):
    files = [tmp_path / "fixed.npy", tmp_path / "moving.npy"]
    for file in files:
        np.save(file, movie.frames[0])
    pareg.register(*files, tmp_path / "out", report=False, patches=600)
    np.save(files[1], movie.frames[2])
    assert "has changed" in refused("measure", tmp_path / "out")
