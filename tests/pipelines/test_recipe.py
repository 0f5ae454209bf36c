"""What runs is what is logged."""

import pytest

import pareg
from pareg.networks.siren import Siren
from pareg.pipelines.pairs.methods import demons, muvinn, muvinn_paper
from pareg.pipelines.pairs.scan import Vesselness
from pareg.pipelines.pairs.schedule import CoarseToFine

SHAPE = (20, 20, 20)


def test_settings_and_parts_both_run_and_are_logged(pair, registered, tmp_path, logged_runs):
    parts = {"network": Siren(3, 64, 1, 12, spectral=True), "preparation": Vesselness((1.5,))}
    method = muvinn.Method(stiffness=5, patches=1000).with_parts(**parts)
    result = pareg.register(*pair.files, tmp_path, method=method, landmarks=pair.landmarks, track=True, report=False)
    metrics, logged = result.metrics, logged_runs(tmp_path)[0]["muvinn"].data.params
    assert [metrics["settings"][name] for name in ("stiffness", "width", "omega")] == [5, 64, 12]
    assert [logged[name] for name in ("stiffness", "width", "recipe.preparation.sigmas")] == ["5.0", "64", "[1.5]"]
    assert metrics["recipe"]["network"]["weights"] == 64 * 4 + 68 * 3
    assert metrics["after"]["tre"] < 0.4
    assert metrics["before"] == pytest.approx(registered[1].metrics["before"], rel=1e-5)


def test_stiffness_reaches_every_level():
    stiff = muvinn.Method(stiffness=5).recipe(SHAPE).schedule
    assert [level.penalty for level in stiff] == pytest.approx([5 * level.penalty for level in CoarseToFine()])


def test_a_setting_without_its_part_is_not_logged():
    assert "stiffness" not in muvinn.Method().with_parts(schedule=list(CoarseToFine())).recipe(SHAPE).settings


@pytest.mark.parametrize(
    ("method", "name"),
    [
        (muvinn.Method(stiffness=5).with_parts(schedule=list(CoarseToFine())), "stiffness"),
        (muvinn.Method(width=32).with_parts(network=Siren(3, 64)), "width"),
        (muvinn.Method().with_parts(netwrok=None), "netwrok"),
        (demons.Method().with_parts(loss=None), "loss"),
        (muvinn_paper.Method().with_parts(preparation=Vesselness((3,))), "preparation"),
    ],
)
def test_an_override_without_effect_is_refused_by_name(method, name):
    with pytest.raises(pareg.InputError, match=name):
        method.recipe(SHAPE)


def test_tracking_needs_a_folder(pair):
    with pytest.raises(pareg.InputError, match="track"):
        pareg.register(*pair.files, track=True)
