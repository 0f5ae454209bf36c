import csv
import json

import numpy as np
import pytest
from monai.transforms import LoadImage
from scipy.ndimage import gaussian_filter, map_coordinates

import pareg
from pareg.core.image import Image
from pareg.io.formats import write_image
from pareg.io.layout import read_image
from pareg.io.points import write_pairs


def test_inference_equals_the_command(run, pair, registered):
    out = run("volumes/inference", fixed=pair.files[0], moving=pair.files[1])
    np.testing.assert_allclose(pareg.load(out).registered.values, registered[1].registered.values, atol=1e-4)


@pytest.fixture(scope="module")
def flat(movie, tmp_path_factory):
    """A 2D pair that differs by a shift and waves of 2 px, with landmarks. Unregistered, they are 5.5 px apart."""
    folder = tmp_path_factory.mktemp("flat")
    moving = gaussian_filter(pareg.stabilize(movie.frames[:3], lines_only=True).frames[0, :128, :160].astype("f4"), 0.7)

    def moved(y, x):
        return y + 3 + 2 * np.sin(x / 25), x - 4 + 2 * np.cos(y / 20)

    np.save(folder / "moving.npy", moving)
    np.save(folder / "fixed.npy", map_coordinates(moving, moved(*np.indices(moving.shape)), mode="nearest"))
    y, x = np.mgrid[20:110:15, 20:140:15].reshape(2, -1).astype(float)
    write_pairs(folder / "landmarks.csv", np.c_[x, y], np.transpose(moved(y, x)[::-1]))
    return {"fixed": folder / "fixed.npy", "moving": folder / "moving.npy", "landmarks": folder / "landmarks.csv"}


@pytest.fixture(scope="module")
def plain(flat):
    return pareg.register(**flat, device="cpu").result


def test_the_paper_config_equals_the_command(run, flat):
    settings = {"sigmas": [6, 3], "steps": 10, "patches": 10}
    saved = pareg.load(run("volumes/inference", "volumes/paper", **flat, **settings))
    expected = pareg.register(**flat, method="muvinn-paper", **settings)
    assert (saved.result.losses, saved.result.settings) == (expected.result.losses, expected.result.settings)
    np.testing.assert_array_equal(saved.registered.values, expected.registered.values)


def test_settings_and_parts_both_run_and_are_logged(run, flat, logged_runs):
    overrides = {"settings": {"stiffness": 5}, "network_def::width": 64, "spatial_dims": 2}
    out = run("volumes/inference", **flat, **overrides, track="true")
    saved, expected = pareg.load(out).result, pareg.register(**flat, stiffness=5, width=64, device="cpu").result
    assert saved.after == expected.after
    assert (saved.settings["stiffness"], saved.settings["width"]) == (5, 64)
    runs, client = logged_runs(out)
    assert (runs["muvinn"].data.params["stiffness"], runs["muvinn"].data.params["width"]) == ("5.0", "64")
    assert len(client.get_metric_history(runs["muvinn"].info.run_id, "loss")) == len(expected.losses)


@pytest.mark.parametrize(
    ("swap", "logged", "most"),
    [
        ({"preprocessing::transforms::0::sigmas": [2, 3]}, "'sigmas': [2, 3]", 0.6),
        ({"method": "demons", "preprocessing::transforms::0::sigmas": [1, 4]}, "'sigmas': [1, 4]", 2.0),
        ({"start::_target_": "pareg.pipelines.pairs.start.AffineStart"}, "AffineStart", 0.5),
        ({"network_def::depth": 2}, "'depth': 2", 1.8),
        ({"loss::_target_": "pareg.core.similarity.PatchNCCLoss"}, ".PatchNCCLoss", 0.3),
        ({"loss": {"_target_": "LocalNormalizedCrossCorrelationLoss", "spatial_dims": 2}}, "LocalNormalized", 0.5),
        ({"loss": {"_target_": "GlobalMutualInformationLoss", "num_bins": 8}}, "'num_bins': 8", 0.9),
    ],
)
def test_a_swapped_part_registers_is_logged_and_leaves_the_scoring_alone(run, flat, plain, swap, logged, most):
    result = pareg.load(run("volumes/inference", spatial_dims=2, **flat, **swap)).result
    assert logged in str(result.recipe)
    assert result.before == plain.before
    assert result.after["tre"] != plain.after["tre"]
    assert result.after["tre"] < most


def test_the_packaged_preprocessing_is_the_methods_own(run, flat, plain, tmp_path):
    (tmp_path / "added.json").write_text(json.dumps({"+preprocessing::transforms": [{"_target_": "Identity"}]}))
    result = pareg.load(run("volumes/inference", tmp_path / "added.json", **flat)).result
    assert "FrangiVesselness" in str(result.recipe)
    assert result.after["tre"] == pytest.approx(plain.after["tre"], abs=1e-4)


def test_a_network_for_other_dimensions_is_refused(refusal, flat):
    assert "check spatial_dims" in refusal("volumes/inference", **flat, **{"network_def::width": 64})


def test_a_datalist_reaches_stock_handlers_and_a_bad_case_fails_alone(run, refusal, flat, plain, tmp_path, logged_runs):
    moving = read_image(flat["moving"])
    labels = np.zeros(moving.grid.shape, np.uint8)
    labels[40:80, 50:100] = 7
    write_image(tmp_path / "lesion.npy", Image(labels, moving.grid))
    write_image(tmp_path / "mask.npy", Image(np.pad(np.ones((118, 150), np.uint8), 5), moving.grid))
    files = {role: str(path) for role, path in flat.items()}
    rows = [
        {"id": "plain", **files, "also": ["lesion.npy"]},
        {"id": "lost", **files, "moving": "absent.npy"},
        {"id": "masked", **files, "moving_mask": "mask.npy"},
    ]
    (tmp_path / "cases.json").write_text(json.dumps({"testing": rows}))
    mine = {
        "+postprocessing::transforms": [
            {"_target_": "SaveImaged", "keys": "pred", "output_dir": str(tmp_path / "mine"), "print_log": False}
        ],
        "additional_metrics::mse": {
            "_target_": "MeanSquaredError",
            "output_transform": "$monai.handlers.from_engine(['pred', 'label'])",
        },
    }
    (tmp_path / "mine.json").write_text(json.dumps(mine))
    out, configs = tmp_path / "out", ("volumes/inference", tmp_path / "mine.json")
    with pytest.raises(SystemExit, match="3"):
        run(*configs, datalist=tmp_path / "cases.json", output_dir=out, track="true")

    def column(name):
        with (out / f"{name}_raw.csv").open() as file:
            return {row["filename"]: float(row["mean"]) for row in csv.DictReader(file)}

    masked = pareg.register(**flat, moving_mask=tmp_path / "mask.npy", device="cpu").result
    assert column("tre") == pytest.approx({"plain": plain.after["tre"], "masked": masked.after["tre"]}, abs=1e-4)
    saved = pareg.load(out / "plain")
    assert column("mse")["plain"] == pytest.approx(
        np.mean((saved.registered.values - np.load(flat["fixed"])) ** 2), 1e-3
    )
    theirs, ours = (LoadImage()(path) for path in (min(tmp_path.glob("mine/*/*")), out / "plain" / "registered.nii"))
    np.testing.assert_allclose(theirs, ours)
    np.testing.assert_allclose(theirs.affine, ours.affine)

    lesion = read_image(out / "plain" / "registered_lesion.nii").values
    y, x = np.indices(labels.shape)
    truth = map_coordinates(labels, (y + 3 + 2 * np.sin(x / 25), x - 4 + 2 * np.cos(y / 20)), order=0)
    assert set(np.unique(lesion)) == {0, 7}
    assert (lesion != truth).sum() < 0.03 * (truth > 0).sum()

    statuses = {name: logged.info.status for name, logged in logged_runs(out)[0].items()}
    assert statuses == {"plain": "FINISHED", "lost": "FAILED", "masked": "FINISHED"}
    assert not (out / "lost").exists()
    assert "exists" in refusal(*configs, datalist=tmp_path / "cases.json", output_dir=out)


def test_an_unused_column_is_named_before_any_work(refusal):
    rows = [{"id": "a", "fixed": "a.nii", "moving": "b.nii", "landmark": "c.csv"}]
    assert "column 'landmark'" in refusal("volumes/inference", datalist=rows)


def test_monais_transforms_can_load_a_case(run, flat, tmp_path):
    for role in ("fixed", "moving"):
        write_image(tmp_path / f"{role}.nii", read_image(flat[role]))
    keys = ["fixed", "moving"]
    steps = [
        {"_target_": "LoadImaged", "keys": keys, "ensure_channel_first": True},
        {"_target_": "SpatialCropd", "keys": keys, "roi_start": [8, 8], "roi_end": [150, 120]},
        {"_target_": "pareg.transforms.LoadPaird"},
    ]
    files = {"fixed": "fixed.nii", "moving": "moving.nii", "landmarks": flat["landmarks"]}
    saved = pareg.load(run("volumes/inference", dataset_dir=tmp_path, **files, **{"loading::transforms": steps}))
    assert saved.registered.grid.shape == (112, 142)
    assert saved.result.after["tre"] < 0.42
    assert "SpatialCropd" in str(saved.result.recipe["loading"])
