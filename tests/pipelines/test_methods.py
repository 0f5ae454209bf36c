import numpy as np
import pytest
import torch

import pareg
from pareg.evaluation.phantoms import Breast, Visit
from pareg.pipelines.pairs.methods import muvinn, muvinn_paper
from pareg.pipelines.pairs.scan import prepare_pair


@pytest.mark.parametrize(
    ("method", "settings", "limit"),
    [
        ("unet", {}, 0.35),
        ("dis", {}, 0.25),
        ("demons", {}, 0.3),
        ("sift", {}, 2.0),
        ("elastix", {"iterations": 40, "samples": 1000}, 0.5),
    ],
)
def test_every_movie_method_registers_the_phantom(movie, method, settings, limit):
    count = 3 if method == "elastix" else 8
    first = type(movie)(*(values[:count] for values in list(vars(movie).values())[:-1]), movie.ear)
    result = pareg.stabilize(first.frames, method=method, **settings)
    assert first.error(result.motion) < limit
    assert result.metrics["verdict"] == ("doubtful" if method == "sift" else "ok")
    assert 0.5 < result.metrics["estimated_error"] / first.error(result.motion) < 4


@pytest.mark.parametrize(
    ("method", "settings", "limit"),
    [("elastix", {"iterations": 80, "samples": 1500}, 1.0), ("demons", {"iterations": (50, 30, 5)}, 2.5)],
)
def test_the_pair_baselines_start_from_the_pose_search(pair, method, settings, limit):
    result = pareg.register(pair.fixed, pair.moving, method=method, pose_search=True, **settings)
    assert pair.tre(result.deformation) < limit


def test_elastix_names_a_missing_parameter_file(movie):
    with pytest.raises(pareg.InputError, match=r"missing\.txt"):
        pareg.register(*movie.frames[:2], method="elastix", parameter_files=["missing.txt"])


def test_elastix_takes_a_users_parameter_file(movie, tmp_path):
    entries = {
        "Transform": '"TranslationTransform"',
        "Registration": '"MultiResolutionRegistration"',
        "Metric": '"AdvancedMeanSquares"',
        "Optimizer": '"AdaptiveStochasticGradientDescent"',
        "ImageSampler": '"RandomSparseMask"',
        "NewSamplesEveryIteration": '"true"',
        "NumberOfResolutions": 3,
        "MaximumNumberOfIterations": 80,
    }
    (tmp_path / "shift.txt").write_text("".join(f"({key} {value})\n" for key, value in entries.items()))
    frame = pareg.stabilize(movie.frames[:1]).frames[0]
    result = pareg.register(
        frame[:-2, :-3], frame[2:, 3:], spacing=0.5, method="elastix", parameter_files=[tmp_path / "shift.txt"]
    )
    np.testing.assert_allclose(result.deformation.displacement.reshape(-1, 2) - [-1.5, -1], 0, atol=0.1)


def test_muvinn_paper_cuts_the_error_fivefold_on_a_short_schedule():
    breast, visit = Breast(3, 1.6), Visit.repositioned(4)
    settings = {"width": 64, "depth": 3, "sigmas": (4, 2.5, 1.5), "steps": 120, "patches": 40, "learning_rate": 3e-4}
    metrics = pareg.register(
        breast.scan(), breast.scan(visit), method="muvinn-paper", landmarks=breast.landmarks(visit), **settings
    ).metrics
    assert metrics["after"]["tre"] < metrics["before"]["tre"] / 5


def test_muvinn_paper_states_its_duration_before_a_long_run(pair, caplog):
    shape = pair.fixed.grid.shape
    recipe = muvinn_paper.Method().with_parts(trainer=lambda fit: []).recipe(shape)
    recipe.run(*prepare_pair(pair.fixed, pair.moving), 0, [])
    assert "will take about" in caplog.text
    short = muvinn_paper.Method(steps=1).recipe(shape)
    assert short.expected_seconds(3) == pytest.approx(recipe.expected_seconds(3) / 4000)


def test_a_fold_is_smoothed_out(pair):
    fit = muvinn.Method().recipe(pair.fixed.grid.shape).fit(*prepare_pair(pair.fixed, pair.moving), pose=np.eye(4))
    with torch.no_grad():
        fit.network.output.weight[:, -20:] = 0.03
    points = pair.fixed.grid.resized((10, 20, 20)).points()
    assert fit.deformation().determinant(points).min() < 0
    fit.run()
    assert fit.deformation().determinant(points).min() > 0


def test_the_live_object_gives_what_the_command_gives(movie):
    stabilizer = pareg.Stabilizer()
    assert stabilizer.start(movie.frames)
    live = np.array([stabilizer.push(frame) for frame in movie.frames])
    np.testing.assert_array_equal(live, pareg.stabilize(movie.frames).frames)


def test_the_live_object_starts_itself_at_the_first_frame_that_shows_anything(movie):
    stabilizer = pareg.Stabilizer()
    assert not stabilizer.push(0 * movie.frames[0]).any()
    assert stabilizer.last.bad[0]
    first, second = (stabilizer.push(frame)[20:-20, 30:-30].ravel() for frame in movie.frames[:2])
    assert np.corrcoef(first, second)[0, 1] > 0.9
    with pytest.raises(pareg.InputError, match="does not fit the reference"):
        stabilizer.push(movie.frames[0, :50])
