import pytest

from pareg.core.grid import Grid
from pareg.io.inputs import Input
from pareg.io.pair_result import PairResult
from pareg.reports.quantities import amount
from pareg.reports.summary import frame_list, summarise

GRID = Grid.regular((10, 20, 30), (0.25, 0.25, 2.0))


def summary(estimated_error, **after):
    inputs = [Input(role="fixed"), Input(role="moving")]
    known = {"verdict": "ok", "reasons": [], "evidence": {}, "unit": "mm", "before": {"tre": 8.0}, "seconds": {}}
    result = PairResult(**known, after=after, estimated_error=estimated_error, settings={"method": "m"}, inputs=inputs)
    return summarise(result, GRID)


def test_the_error_stands_against_the_mean_voxel():
    found = summary(0.2)
    assert found.method == "Method m, on 30 × 20 × 10 voxels of 0.25 × 0.25 × 2 mm"
    assert found.errors[0].endswith("about 0.2 mm, or 0.40 times the mean voxel size of 0.5 mm.")


@pytest.mark.parametrize(("estimate", "tre", "warned"), [(0.2, 1.6, True), (0.2, 1.4, False), (0.7, 1.6, False)])
def test_landmarks_may_contradict_an_ok(estimate, tre, warned):
    assert any("landmarks are further off" in text for text in summary(estimate, tre=tre).cautions) == warned


def test_a_change_of_widths_is_a_caution():
    assert summary(0.2, width_change=0.04).cautions == []
    assert "changed vessel widths by 12%" in summary(0.2, width_change=0.12).cautions[0]


def test_frames_are_listed_in_stretches_with_their_times():
    assert frame_list([3, 8, 9, 10], 0.5) == "3 (1.5 s), 8–10 (4–5 s)"
    assert frame_list(range(0, 20, 2), None) == "0, 2, 4, 6, 8, 10 and 4 more"


def test_amounts_carry_their_units():
    figures = {"tre": 0.012345, "folded": 0.00004, "peak_memory_mb": 12345.6, "mirrored": 0.0, "psnr": None}
    assert [amount(*figure, "pixel") for figure in figures.items()] == ["0.0123 px", "0.004%", "12,346 MB", "no", "–"]
