import pytest

from pareg import InputError
from pareg.io.manifest import read_manifest


@pytest.fixture
def manifest(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "cases.csv").write_text(text, encoding)
        return read_manifest(tmp_path / "cases.csv")

    return read


def test_follow_ups_get_their_baseline_and_its_mask(manifest, tmp_path):
    found = manifest(
        "ID;Subject;Scan;Fixed mask;age\n"
        "a0;Müller;scans\\0.nii;cup.nii;51\nb0;Möller;2.nii;;\na1;Mu\u0308ller;1.nii;;52\na2;Müller;3.nii;other.nii;\n"
    )
    files = {"fixed": "scans/0.nii", "moving": "1.nii", "fixed_mask": "cup.nii"}
    assert found.cases["a1"] == {role: str(tmp_path / name) for role, name in files.items()}
    assert (list(found.cases), found.cases["a2"]["fixed_mask"]) == (["a1", "a2"], str(tmp_path / "other.nii"))
    assert ["'age'" in found.notes[0], "'Möller'" in found.notes[1]] == [True, True]


def test_an_id_that_some_system_refuses_fails_alone(manifest):
    found = manifest(f"id,stack\n{'影' * 90},a.tif\ncon.1,a.tif\nend.,a.tif\n{'影' * 60},a.tif\ncontrol,a.tif\n")
    assert (len(found.cases), list(found.faults)) == (5, list(found.cases)[:3])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,stack\n../up,a.tif", "cannot name a folder"),
        ("id,stack\na,a.tif\nA,b.tif", "line 3"),
        ("id,stack\na,", "stack is empty"),
        ("id,subject,scan\na,S01,a\nb,S01,b\nc,s01,c", "'s01' the same as 'S01'"),
        ("id,subject,scan,moving_mask\na,S,a,m\nb,S,b,", "fixed_mask"),
        ("id,fixed,moving,landmark\na,a,b,c", "did you mean landmarks"),
        ("id,stack,time\na,a,2024-03-01\nb,b,7", "line 3: the time '7' is no date"),
        ("id,fixed,moving,time\na,a,b,2024-03-01", "no dates to count from"),
        ("id,stack,time\na,a,1\nb,b,week 2", "line 3"),
        ("id,stack,subject\na,a,m\nb,b,", "subject is empty"),
        ("id,fixed,moving,stack\na,a,b,c", "just one set"),
    ],
)
def test_bad_manifests_are_refused(manifest, text, cause):
    with pytest.raises(InputError, match=cause):
        manifest(text)


def test_names_in_another_encoding_are_not_merged(manifest):
    with pytest.raises(InputError, match="UTF-8"):
        manifest("id,subject,scan\na,Müller,a\nb,Möller,b\n", "cp1252")


def test_the_columns_of_a_study_leave_its_cases_as_they_are(manifest):
    plain = manifest("id,stack\na,a.tif\nb,b.tif\nc,c.tif\n")
    found = manifest("id;stack;subject;Time (weeks);rois\na;a.tif;m;1,5;r.zip\nb;b.tif;m;0;\nc;c.tif;n;;\n")
    assert found.cases == plain.cases
    assert [(row.subject, row.time) for row in found.study.rows] == [("m", 1.5), ("m", 0), ("n", None)]
    assert (found.study.time_unit, found.study.rows[0].file("rois").name) == ("weeks", "r.zip")
    assert ["is missing" in note or "is earlier" in note for note in found.notes] == [True, True]
