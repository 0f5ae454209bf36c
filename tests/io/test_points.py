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
    "total": "name," + CLEAN.replace("\n", "\nA,", 2) + "Total,8.5,10,12,14,16,5.75\n",
    "total in a coordinate's place": CLEAN + "Total:,,,,,\n",
    "centimetres": CLEAN.splitlines()[0].replace(",", " [cm],") + " [cm]\n.15,.2,.3,.4,.5,-.625\n.7,.8,.9,1,1.1,1.2",
    "voxels": CLEAN.splitlines()[0].replace(",", " (px),") + " (px)\n3,2,1.5,8,5,-3.125\n14,8,4.5,20,11,6",
    "extra column": "name," + CLEAN.replace("\n", '\n"a, b",', 2),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_tables_as_people_save_them(tmp_path, variant):
    (tmp_path / "a.csv").write_text(VARIANTS[variant], "utf-8", newline="")
    np.testing.assert_allclose(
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
        ("lps.csv", "label,l,p,s,defined,selected\nA,1,4,6,1,1\nB,0,0,0,0,1\n"),
        ("ras.csv", "label,r,a,s\nA,-1,-4,6\n"),
        ("fiji.csv", " ,Label,X,Y,Z\n1,a,1,4,6\n2,Mean,1,4,6\n3,SD,0,0,0\n4,Min,1,4,6\n5,Max,1,4,6\n"),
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


def slicer_file(path, numbers, skipped=None):
    if path.suffix == ".json":
        points = [{"label": f"P{n}", "position": [n, 1, 1]} for n in numbers]
        points = [
            p | {"position": "", "positionStatus": "missing"} if p["label"] == f"P{skipped}" else p for p in points
        ]
        path.write_text(json.dumps({"markups": [{"controlPoints": points}]}))
    elif path.suffix == ".fcsv":
        rows = [f"{n},{n},1,1,0,0,0,1,1,1,0,P{n},,,{3 if n == skipped else 2},0" for n in numbers]
        path.write_text("\n".join(["# CoordinateSystem = LPS", *rows]))
    else:
        path.write_text("\n".join(["label,l,p,s,defined", *(f"P{n},{n},1,1,{int(n != skipped)}" for n in numbers)]))
    return path


@pytest.mark.parametrize("kind", ["mrk.json", "fcsv", "csv"])
@pytest.mark.parametrize(
    ("moving", "skipped", "kept"),
    [(range(5), 3, [0, 2, 4]), ([4, 3, 2, 1, 0], None, [0, 2, 3, 4]), ([0, 1, 3, 4], None, [0, 3, 4])],
)
def test_pairs_stay_together(tmp_path, kind, moving, skipped, kept):
    files = slicer_file(tmp_path / f"f.{kind}", range(5), 1), slicer_file(tmp_path / f"m.{kind}", moving, skipped)
    found = read_landmarks(files, GRID, GRID, notes=(notes := []))
    assert [points[:, 0].tolist() for points in found] == [kept, kept]
    assert "left out: P1" in notes[-1]


def test_labels_that_contradict_the_order_are_refused(tmp_path):
    files = slicer_file(tmp_path / "f.csv", [0, 1, 2]), slicer_file(tmp_path / "m.csv", [0, 2, 3])
    with pytest.raises(InputError, match="give matching points the same label"):
        read_landmarks(files, GRID, GRID)


def test_moved_points_are_written_under_true_titles(tmp_path):
    (tmp_path / "a.csv").write_text("label,r,a,s\nA,-1,-4,6\n")
    points = read_points(tmp_path / "a.csv", GRID)
    points.write(tmp_path / "b.csv", points.coordinates + 1)
    assert (tmp_path / "b.csv").read_text().split() == ["label,l,p,s", "A,2,5,7"]
