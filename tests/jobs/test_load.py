"""Saved results: loading, composing, moving."""

import json
import shutil

import numpy as np
import pytest

import pareg
from pareg.evaluation.phantoms import Visit
from pareg.io.formats import write_image
from pareg.jobs.stabilize import write_movie


def test_a_loaded_pair_is_what_the_verb_returned(registered, pair):
    loaded, fresh = pareg.load(registered[0]), registered[1]
    assert loaded.metrics == fresh.metrics == json.loads((registered[0] / "metrics.json").read_text("utf-8"))
    for name in ("registered", "overlap", "confidence"):
        np.testing.assert_array_equal(getattr(loaded, name).values, getattr(fresh, name).values)
        assert getattr(loaded, name).grid.matches(getattr(fresh, name).grid)
    assert pair.tre(loaded.deformation) == pytest.approx(fresh.metrics["after"]["tre"], abs=1e-4)


def test_a_loaded_movie_equals_one_in_memory_and_that_can_be_saved(stabilized, movie, tmp_path):
    loaded, fresh = pareg.load(stabilized), pareg.stabilize(movie.frames, also=[movie.so2], device="cpu")
    fresh.save(tmp_path / "saved", report=False)
    for other in (fresh, pareg.load(tmp_path / "saved")):
        np.testing.assert_array_equal(loaded.frames, other.frames)
        np.testing.assert_array_equal(loaded.also[0], other.also[0])
        np.testing.assert_array_equal(other.apply(movie.frames, interpolation="cubic"), loaded.frames)
    assert len(loaded.motion) == len(movie.frames)


@pytest.fixture(scope="module")
def third(pair, tmp_path_factory):
    """A third visit, registered to the first."""
    folder, visit = tmp_path_factory.mktemp("third"), Visit.repositioned(9)
    write_image(folder / "third.nii", pair.breast.scan(visit))
    pareg.register(pair.files[0], folder / "third.nii", folder / "out", report=False, device="cpu")
    return folder / "out", visit


def test_visit_3_goes_to_visit_2_in_one_resampling(registered, pair, third):
    first, second = pareg.load(registered[0]), pareg.load(third[0])
    composed = first.inverse().then(second)
    baseline, in_third = pair.breast.landmarks(third[1])
    here, there = (baseline[:, None] == pair.landmarks[0]).all(-1).nonzero()
    in_second, in_third = pair.landmarks[1][there], in_third[here]
    error = np.linalg.norm(composed.deformation.to_moving(in_second) - in_third, axis=1).mean()
    assert error < 0.5 < 5 < np.linalg.norm(in_second - in_third, axis=1).mean()
    twice = first.apply(second.registered, inverse=True).values
    assert composed.registered.grid.matches(pair.moving.grid)
    assert np.corrcoef(composed.registered.values.ravel(), twice.ravel())[0, 1] > 0.9
    assert np.diff(composed.registered.values).std() > 1.05 * np.diff(twice).std()


def test_results_that_do_not_link_are_refused(registered, third):
    with pytest.raises(pareg.InputError, match=r"inverse\(\)"):
        pareg.load(registered[0]).then(pareg.load(third[0]))


def test_inputs_are_found_by_content_after_a_move(movie, tmp_path):
    (tmp_path / "study").mkdir()
    np.save(tmp_path / "study/raw.npy", movie.frames[:6])
    saved = pareg.stabilize(tmp_path / "study/raw.npy", tmp_path / "study/out", report=False)
    assert saved.metrics["inputs"][0]["path"] == "../raw.npy"
    shutil.copytree(tmp_path / "study/out", tmp_path / "alone")
    np.save(tmp_path / "raw.npy", movie.frames[6:12])
    assert pareg.load(tmp_path / "alone").result.input("stack").located() == str(tmp_path / "study/raw.npy")
    (tmp_path / "study").rename(tmp_path / "moved")
    assert pareg.load(tmp_path / "moved/out").result.input("stack").located() == str(tmp_path / "moved/raw.npy")
    with pytest.raises(pareg.InputError, match="gone or has changed"):
        pareg.load(tmp_path / "alone").result.input("stack").located()


def test_a_newer_format_is_refused(registered, tmp_path):
    (tmp_path / "metrics.json").write_text(json.dumps(registered[1].metrics | {"format_version": 99}))
    with pytest.raises(pareg.InputError, match="newer pareg"):
        pareg.load(tmp_path)


def test_a_change_in_any_file_of_an_input_is_noticed(movie, tmp_path, monkeypatch):
    (frames := tmp_path / "frames").mkdir()
    for number in range(4):
        np.save(frames / f"{number}.npy", movie.frames[number])
    source = pareg.stabilize(frames, tmp_path / "out", report=False).result.input("stack")
    (frames / "notes.txt").write_text("no frame")
    assert source.located() == str(frames)

    def rewriting(*arguments, **options):
        np.save(frames / "1.npy", movie.frames[9])
        return write_movie(*arguments, **options)

    monkeypatch.setattr("pareg.jobs.stabilize.write_movie", rewriting)
    with pytest.raises(pareg.InputError, match="changed while it was read"):
        pareg.stabilize(frames, tmp_path / "again", report=False)
    with pytest.raises(pareg.InputError, match="has changed"):
        source.located()


def test_a_folder_that_lost_its_hidden_files_is_saved_whole(stabilized, tmp_path):
    copy = shutil.copytree(stabilized, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    pareg.load(copy).save(tmp_path / "saved")
    np.testing.assert_array_equal(pareg.load(tmp_path / "saved").frames, pareg.load(stabilized).frames)
