from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile

from pareg import InputError
from pareg.io.formats import files_of
from pareg.io.layout import Layout, read_image
from pareg.io.stack import Stack

MOVIE = np.random.default_rng(0).integers(0, 60_000, (12, 10, 14)).astype(np.uint16)
GREY = {"photometric": "minisblack"}


def whole(data, **layout):
    stack = Stack(data, Layout(**layout))
    return np.concatenate([stack.read(start, start + 5) for start in range(0, len(stack), 5)])


def ome_xml(planes, frames, extra="", stamps=""):
    """`planes` has the file and page of each frame."""
    data = "".join(
        f'<TiffData FirstT="{t}" IFD="{page}" PlaneCount="1"><UUID FileName="{name}">urn:{name}</UUID></TiffData>'
        for t, (name, page) in enumerate(planes)
    )
    return (
        f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" {extra}><Image ID="Image:0">'
        f'<Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="14" SizeY="10" SizeC="1" SizeZ="1" SizeT="{frames}" '
        f'PhysicalSizeX="4" PhysicalSizeY="5">{data}{stamps}</Pixels></Image></OME>'
    )


def with_xml(path, frames, xml):
    tifffile.imwrite(path, frames, description=xml, metadata=None, ome=False, **GREY)


@pytest.mark.parametrize("cuts", [[11], [1], [6], [5, 10], list(range(1, 12))])
@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"metadata": None}, {"metadata": {"axes": "TYX"}}])
def test_appended_batches_are_one_movie(tmp_path, cuts, options):
    for part in np.split(MOVIE, cuts):
        tifffile.imwrite(tmp_path / "a.tif", part, append=True, **options, **GREY)
    np.testing.assert_array_equal(whole(tmp_path / "a.tif"), MOVIE)


@pytest.mark.parametrize("last", [3, 4])
def test_a_short_batch_that_was_stored_as_colours_is_frames(tmp_path, last):
    tifffile.imwrite(tmp_path / "a.tif", MOVIE[:-last])
    tifffile.imwrite(tmp_path / "a.tif", MOVIE[-last:], append=True, photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(whole(tmp_path / "a.tif"), MOVIE)


def test_pages_keep_their_order_however_they_are_stored_and_a_thumbnail_is_named(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(MOVIE[0, :3, :3], metadata=None)
        for t, frame in enumerate(MOVIE):
            file.write(frame, metadata=None, compression="zlib" if t % 3 else None)
    np.testing.assert_array_equal(whole(tmp_path / "a.tif"), MOVIE)
    assert "smaller pictures are left out" in Stack(tmp_path / "a.tif").notes[0]


def test_pages_beyond_those_that_imagej_counts_are_read(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", MOVIE[:7], imagej=True, metadata={"axes": "TYX", "finterval": 2})
    tifffile.imwrite(tmp_path / "a.tif", MOVIE[7:], append="force", metadata=None)
    np.testing.assert_array_equal(whole(tmp_path / "a.tif"), MOVIE)


@pytest.mark.parametrize("form", ["images", "axis"])
def test_stage_positions_are_named_and_can_be_chosen(tmp_path, form):
    positions = np.stack([MOVIE, MOVIE[::-1]])
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=form == "images") as file:
        if form == "axis":
            file.write(positions, metadata={"axes": "RTYX"})
        for n, movie in enumerate(positions if form == "images" else []):
            file.write(movie, metadata={"axes": "TYX", "Name": f"Pos{n}", "PhysicalSizeX": n + 1, "PhysicalSizeY": 1})
    with pytest.raises(InputError, match=r"1: [Pp]os.*name one as a\.tif:0"):
        Stack(tmp_path / "a.tif")
    np.testing.assert_array_equal(whole(f"{tmp_path}/a.tif:1"), MOVIE[::-1])
    assert form == "axis" or Stack(f"{tmp_path}/a.tif:Pos1").grid.spacing.tolist() == [0.001, 0.002]


@pytest.mark.parametrize("companion", [False, True])
def test_ome_in_several_files_is_one_movie(tmp_path, companion):
    names = ["z.ome.tif", "y.ome.tif", "x.ome.tif"]  # the metadata gives the order
    planes = [(name, page) for name in names for page in range(4)]
    stamps = "".join(f'<Plane TheT="{t}" TheC="0" TheZ="0" DeltaT="{250 * t}" DeltaTUnit="ms"/>' for t in range(12))
    link = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><BinaryOnly MetadataFile="a.ome"/></OME>'
    for name, part in zip(names, np.split(MOVIE, 3), strict=True):
        with_xml(tmp_path / name, part, link if companion else ome_xml(planes, 12, f'UUID="urn:{name}"', stamps))
    if companion:
        (tmp_path / "a.ome").write_text(ome_xml(planes, 12, 'UUID="urn:a"', stamps))
    for data in (tmp_path, tmp_path / names[1]):
        np.testing.assert_array_equal(whole(data), MOVIE)
        stack = Stack(data)
        assert (stack.grid.spacing.tolist(), stack.interval_s, stack.notes) == ([0.005, 0.004], 0.25, ())
        assert sorted(files_of(data)) == sorted(tmp_path.iterdir())
    (tmp_path / names[1]).unlink()
    with pytest.raises(InputError, match="image 4 of the 12"):
        Stack(tmp_path)


@pytest.mark.parametrize("listed", [7, 12])
def test_an_acquisition_that_stopped_early_gives_its_whole_frames(tmp_path, listed):
    xml = ome_xml([("a.ome.tif", page) for page in range(listed)], 12, 'UUID="urn:a.ome.tif"')
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif", ome=False) as file:
        for t, frame in enumerate(MOVIE[:7]):
            file.write(frame, description=None if t else xml, metadata=None)
    np.testing.assert_array_equal(whole(path), MOVIE[:7])
    assert Stack(path).notes == ("a.ome.tif: the acquisition stopped after 7 of 12 planned images",)
    path.write_bytes(path.read_bytes()[:-50])
    np.testing.assert_array_equal(whole(path), MOVIE[:6])


@pytest.mark.parametrize("colours", [1, 3])
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_alpha_is_left_out(tmp_path, colours, compression):
    pixels = np.stack([MOVIE] * colours + [MOVIE * 0 + 65535], -1)
    photometric = "rgb" if colours == 3 else "minisblack"
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric=photometric, extrasamples=[2], compression=compression)
    np.testing.assert_array_equal(whole(tmp_path / "a.tif"), np.stack([MOVIE] * colours, 1).squeeze())


@pytest.mark.parametrize(
    ("unit", "tag", "mm"),
    [("um", "CENTIMETER", 0.005), ("cm", "CENTIMETER", 0.005), ("\\u00B5m", "NONE", 5e-7), ("pixel", "NONE", None)],
)
def test_imagej_spacing_is_what_fiji_shows(tmp_path, unit, tag, mm):
    options = {"resolution": (2000, 2000), "resolutionunit": tag, "metadata": {"unit": unit}}
    tifffile.imwrite(tmp_path / "a.tif", MOVIE[0], imagej=True, **options)
    grid = read_image(tmp_path / "a.tif").grid
    assert (grid.unit, grid.spacing[0]) == (("mm", pytest.approx(mm)) if mm else ("voxel", 1))


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"cf": 0, "c0": -32768, "c1": 1}, (MOVIE.astype(int) - 32768).astype("i2")),
        ({"cf": 1, "c0": 2, "c1": 0.5, "c2": 1e-6}, (2 + 0.5 * MOVIE + 1e-6 * MOVIE**2.0).astype("f4")),
        ({"cf": 4, "c0": 3, "c1": 1e-4}, (3 * np.exp(1e-4 * MOVIE)).astype("f4")),
        ({"cf": 0}, MOVIE),
    ],
)
def test_imagej_values_are_calibrated(tmp_path, stated, expected):
    tifffile.imwrite(tmp_path / "a.tif", MOVIE, imagej=True, metadata={"axes": "TYX", "vunit": "Pa", **stated})
    np.testing.assert_allclose(whole(tmp_path / "a.tif"), expected, rtol=1e-6, strict=True)


def test_wavelengths_in_turn_keep_the_field_of_view(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", MOVIE, imagej=True, resolution=(2, 2), metadata={"axes": "TYX", "unit": "mm"})
    layout = {"interleaved_along": "X", "wavelengths": (532, 558)}
    assert Stack(tmp_path / "a.tif", Layout(**layout)).grid.spacing.tolist() == [0.5, 1]
    assert Stack(tmp_path / "a.tif", Layout(spacing=0.2, **layout)).grid.spacing.tolist() == [0.2, 0.2]


def test_a_bare_resolution_is_named_until_a_spacing_is_given(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", MOVIE, resolution=(2000, 1000), resolutionunit="CENTIMETER")
    assert Stack(tmp_path / "a.tif").notes[0].endswith("give --spacing 0.005 0.01")
    assert Stack(tmp_path / "a.tif", Layout(spacing=(0.005, 0.01))).notes == ()


def test_axes_carry_the_spacing_with_them(tmp_path):
    stated = {"axes": "ZYX", "unit": "mm", "spacing": 3}
    tifffile.imwrite(tmp_path / "a.tif", MOVIE, imagej=True, resolution=(1, 0.5), metadata=stated)
    image = read_image(tmp_path / "a.tif", Layout(axes="YZX"))
    assert image.values.shape == (10, 12, 14)
    np.testing.assert_allclose(image.grid.to_points([1, 1, 1]), [1, 3, 2])


def test_threads_judge_each_file_by_itself(tmp_path, capfd):
    tifffile.imwrite(tmp_path / "good.tif", MOVIE, compression="zlib", metadata=None)
    (tmp_path / "cut.tif").write_bytes((tmp_path / "good.tif").read_bytes()[:2500])
    shared = Stack(tmp_path / "good.tif")

    def outcome(name):
        try:
            return np.array_equal(whole(tmp_path / name), shared.read(0, 12))
        except InputError as error:
            return "cut short" in str(error) and "refused"

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(outcome, ["good.tif", "cut.tif"] * 20)) == [True, "refused"] * 20
