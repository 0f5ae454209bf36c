import pytest

from pareg.io.file_names import shown_name, without_folders


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/data/Jane Doe/day 1.nii.gz: the file is damaged", "day 1.nii.gz: the file is damaged"),
        ("cannot read /data/O'Neil, Jane/a.tif or /data/Doe/b.tif", "cannot read a.tif or b.tif"),
        ("No such file or directory: '/data/Jane Doe/a.mat'", "No such file or directory: 'a.mat'"),
        (r"C:\Users\Jane Doe\a.nii is 2D, and D:\\Doe\\b.nii is not", "a.nii is 2D, and b.nii is not"),
        (r"\\server\Jane Doe\a.nii", "a.nii"),
        ("Jane Doe/visit 1/model.pt", "model.pt"),
        ("unet: ../Jane Doe/model.pt: no such file", "unet: model.pt: no such file"),
        ("InputError: Jane Doe/a.nii has 3 mm/px", "InputError: a.nii has 3 mm/px"),
        ("['/data/Doe/a.nii', 'Doe/b.nii']", "['a.nii', 'b.nii']"),
        ("/data/Jane Doe/", "a folder"),
        ("odd/even lines differ by 3 / 4 px in a.tif.", None),
        ("the frames are 0.5 mm/px, 12.5% too wide", None),
    ],
)
def test_folders_are_cut_from_messages(text, shown):
    assert without_folders(text) == (shown or text)


def test_a_folder_of_slices_is_not_named(tmp_path):
    folder = tmp_path / "Jane Doe"
    folder.mkdir()
    for name in ("10.dcm", "2.dcm", ".hidden"):
        (folder / name).touch()
    assert shown_name(folder) == "2.dcm (first of 2 files)"
    assert shown_name(folder / "10.dcm") == "10.dcm"
    assert without_folders(f"{folder} holds no images") == "a folder holds no images"
    assert without_folders(str(folder)) == "a folder"
