import json

import numpy as np
import pytest

from pareg import Grid, InputError
from pareg.io.points import read_landmarks, read_points

GRID = Grid.regular((50, 50, 50), (0.5, 1.0, 2.0))
CLEAN = "fixed_x,fixed_y,fixed_z,moving_x,moving_y,moving_z\n1.5,2,3,4,5,-6.25\n7,8,9,10,11,12\n"
VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and CRLF": CLEAN.replace(",", "\t").replace("\n", "\r\n"),
    "byte-order mark": "\ufeff" + CLEAN,
    "letter case": CLEAN.upper().replace("_", " ").replace("X,", "X (mm),"),
    "title row": "Subject 3, visit 2\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,,\n\n"),
    "extra column": "name," + CLEAN.replace("\n", '\n"a, b",', 2),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_tables_as_people_save_them(tmp_path, variant):
    (tmp_path / "a.csv").write_text(VARIANTS[variant], "utf-8", newline="")
    np.testing.assert_array_equal(
        np.hstack(read_landmarks(tmp_path / "a.csv", GRID, GRID)), [[1.5, 2, 3, 4, 5, -6.25], [7, 8, 9, 10, 11, 12]]
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace(".", ",").encode(), "line 2 has 8 cells"),
        (CLEAN.replace("11", "").encode(), "line 3: moving_y is ''"),
        (CLEAN.replace("11", "nan").encode(), "no plain number"),
        (CLEAN.replace("1.5", "#N/A").encode(), "fixed_x is '#N/A'"),
        (("Müller\n" + CLEAN).encode("cp1252"), "line 1 is not UTF-8"),
        (CLEAN.replace("fixed_z", "depth").encode(), "no line names the columns"),
        (CLEAN.splitlines()[0].encode(), "no rows"),
        (CLEAN.replace("1.5", "1500").replace("7,", "7000,").encode(), "outside the fixed image"),
    ],
)
def test_bad_tables_name_their_cause(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_landmarks(tmp_path / "a.csv", GRID, GRID)


def markups(system, position):
    points = [{"position": position}, {"position": [0, 0, 0], "positionStatus": "undefined"}]
    return json.dumps({"markups": [{"coordinateSystem": system, "controlPoints": points}]})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ras.fcsv", "# CoordinateSystem = 0\nid,-1,-4,6,0,0,0,1,1,1,0,A,,\n"),
        ("lps.fcsv", "# CoordinateSystem = LPS\nid,1,4,6,0,0,0,1,1,1,0,A,,\n"),
        ("ras.mrk.json", markups("RAS", [-1, -4, 6])),
        ("lps.mrk.json", markups("LPS", [1, 4, 6])),
        ("point.txt", "point\n1\n1 4 6\n"),
        ("index.txt", "index\n1\n2 4 3\n"),
    ],
)
def test_other_tools_points_arrive_in_lps(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    np.testing.assert_allclose(read_points(tmp_path / name, GRID).coordinates, [[1, 4, 6]])
    np.testing.assert_allclose(read_landmarks([tmp_path / name] * 2, GRID, GRID), [[[1, 4, 6]]] * 2)


def test_mevislab_markers_are_voxels_with_depth_first(tmp_path):
    (tmp_path / "a.txt").write_text("[(3 4 2) #1, (1 1 1) #2]\n[(0 0 8) #1, (2 2 2) #2]\n")
    np.testing.assert_allclose(
        read_landmarks(tmp_path / "a.txt", GRID, GRID), [[[1, 4, 6], [0.5, 1, 2]], [[4, 0, 0], [1, 2, 4]]]
    )
