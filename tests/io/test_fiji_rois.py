import zipfile

import numpy as np
import pytest
import roifile

from pareg.io.rois import read_rois


def area(path):
    return len(read_rois(path)[0].pixels((200, 200))[0])


def test_a_spline_fitted_polygon_is_its_curve(tmp_path):
    roi = roifile.ImagejRoi.frompoints([[150, 100], [100, 150], [50, 100], [100, 50]])
    roi.roitype, roi.options = roifile.ROI_TYPE.POLYGON, roi.options | roifile.ROI_OPTIONS.SPLINE_FIT
    roi.tofile(tmp_path / "a.roi")
    # The periodic cubic through four points of a unit circle encloses 3.05; their polygon encloses 2.
    assert area(tmp_path / "a.roi") == pytest.approx(3.05 * 50**2, rel=0.003)


def test_a_rounded_rectangle_in_a_set_with_other_files(tmp_path):
    roi = roifile.ImagejRoi(roitype=roifile.ROI_TYPE.RECT, left=20, top=30, right=120, bottom=110)
    roi.rounded_rect_arc_size = 60
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, content in {"a.roi": roi.tobytes(), "__MACOSX/._a.roi": b"x", "read me.txt": b"x"}.items():
            archive.writestr(name, content)
    assert area(tmp_path / "a.zip") == pytest.approx(100 * 80 - (4 - np.pi) * 30**2, rel=0.003)
    read_rois(tmp_path / "a.zip", notes=(notes := []))
    assert notes == ["a.zip: left out: read me.txt"]
