import io
import threading
import time

import numpy as np
import pytest
import tifffile

import pareg
from pareg.io.arrivals import Arrivals


def encoded(frame):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, frame)
    return buffer.getvalue()


def test_frames_are_corrected_as_they_come_and_half_written_ones_are_waited_for(command, movie, tmp_path):
    source, out, frames, seen = tmp_path / "scanner", tmp_path / "out", movie.frames[:4], []
    source.mkdir()

    def scan():
        for number, frame in enumerate(frames, 8):
            content, live = encoded(frame), out / "live" / f"frame{number}.tif"
            (source / live.name).write_bytes(content[: len(content) // 2])
            time.sleep(0.3)
            early = live.exists()
            (source / live.name).write_bytes(content)
            for _ in range(600):
                if live.exists():
                    seen.append((early, tifffile.imread(live)))
                    break
                time.sleep(0.05)

    scanner = threading.Thread(target=scan)
    scanner.start()
    status, *_ = command("stabilize", source, "-o", out, "--watch", 2, "--no-report")
    scanner.join()
    stabilizer = pareg.Stabilizer()
    expected = [stabilizer.push(frame) for frame in frames]
    assert (status, [early for early, _ in seen]) == (0, [False] * 4)
    for result in ([frame for _, frame in seen], tifffile.imread(out / "registered.tif"), pareg.apply(out, source)):
        np.testing.assert_array_equal(result, expected)
    assert not (out / "live").exists()


def test_broken_and_blank_files_keep_their_place(movie, tmp_path):
    source = tmp_path / "scanner"
    source.mkdir()
    for number, content in enumerate(
        [encoded(0 * movie.frames[0]), encoded(movie.frames[0]), b"II*\0", *map(encoded, movie.frames[1:3])]
    ):
        (source / f"{number}.tif").write_bytes(content)
    assert pareg.watch(source, tmp_path / "out", idle_seconds=0.3).metrics["bad_frames"] == [0, 2]
    assert tifffile.imread(tmp_path / "out" / "registered.tif").any((1, 2)).tolist() == [False, True, False, True, True]


@pytest.fixture
def acquire(movie, tmp_path, monkeypatch):
    """Watches a folder in which each of the `steps` is done once all before it has been seen; None is Ctrl-C."""
    source, offer = tmp_path / "scanner", Arrivals.next
    source.mkdir()
    monkeypatch.setattr("pareg.io.arrivals.SETTLE_SECONDS", 0)

    def run(*steps):
        steps = iter(steps)

        def stepping(arrivals):
            if name := offer(arrivals) or offer(arrivals):
                return name
            for name, content in next(steps, {None: None}).items():
                if name is None:
                    raise KeyboardInterrupt
                (source / name).unlink() if content is None else (source / name).write_bytes(content)
            return None

        monkeypatch.setattr(Arrivals, "next", stepping)
        return pareg.watch(source, tmp_path / "out", idle_seconds=60, report=False)

    return run


def shown(result, movie):
    """Which raw frame each corrected one is, by undoing the correction; None for a bad one."""
    back = result.apply(result.frames, inverse=True)[:, 30:-30, 30:-30].astype(float)
    nearest = [np.abs(movie.frames[:, 30:-30, 30:-30] - frame).mean((1, 2)).argmin() for frame in back]
    return [None if number in result.metrics["bad_frames"] else found for number, found in enumerate(nearest)]


def test_strays_short_and_vanishing_files_end_nothing(acquire, movie):
    files = [encoded(frame) for frame in movie.frames]
    result = acquire(
        {"preview.tif": encoded(movie.frames[9, :64])},
        {"f0.tif": encoded(movie.frames[0, :100])},
        *({f"f{n}.tif": files[n]} for n in (1, 2, 3, 4)),
        {"f1.tif": None, "tmp5.tif": files[9], "f5.tif.part": files[5]},
        {"tmp5.tif": None, "f5.tif": encoded(movie.frames[5, :100]), "f6.tif": files[6]},
    )
    assert shown(result, movie) == [None, 1, 2, 3, 4, None, 6]
    assert result.metrics["notes"] == [
        "2 file(s) held no whole frame: f0.tif, f5.tif",
        "2 file(s) are not of the series f#.tif and were left out: preview.tif, tmp5.tif",
    ]


def test_late_preallocated_and_waiting_files_all_take_their_place(acquire, movie):
    files, half = [encoded(frame) for frame in movie.frames], movie.frames[3].copy()
    half[80:] = 0
    result = acquire(
        {"0.tif": files[0]},
        {"2.tif": files[2]},
        {"1.tif": files[1]},
        {"3.tif": encoded(0 * half), "4.tif": encoded(0 * half)},
        {"3.tif": encoded(half)},
        {"3.tif": files[3]},
        {"4.tif": files[4], "5.tif": files[5], "7.tif": files[7], None: None},
    )
    assert shown(result, movie) == [0, 1, 2, 3, 4, 5, None, 7]
    assert result.frames[3, 100:].mean() > 0.7 * movie.frames[3, 100:].mean()
    assert result.metrics["notes"] == ["1 gap(s) in the files' numbers, before: 7.tif"]


def test_a_second_channel_is_not_taken_for_time(acquire, movie):
    result = acquire(*({f"a_Ch{c}_{n}.tif": encoded(movie.frames[n + 5 * c]) for c in (1, 2)} for n in range(3)))
    assert shown(result, movie) == [5, 6, 7]
    assert "a_Ch2_0.tif" in result.metrics["notes"][0]


def test_a_users_live_folder_is_left_alone(tmp_path):
    (tmp_path / "out/live").mkdir(parents=True)
    (tmp_path / "out/live/1.tif").write_text("mine")
    with pytest.raises(pareg.InputError, match="another output"):
        pareg.watch(tmp_path, tmp_path / "out", overwrite=True)


def test_volumes_are_followed_in_depth_too(movie, tmp_path):
    (source := tmp_path / "scanner").mkdir()
    for number, depth in enumerate((10, 12, 9)):
        echo = np.exp(-(((np.arange(24) - depth) / 2) ** 2))[:, None, None]
        np.save(source / f"{number}.npy", (echo * movie.frames[number, :96, :128])[None].astype("f4"))
    result = pareg.watch(source, tmp_path / "out", idle_seconds=0.01, axes="TZYX", report=False)
    assert result.frames.sum((2, 3)).argmax(1).tolist() == [10, 10, 10]


def test_what_cannot_end_well_is_refused_before_the_acquisition(stabilized, tmp_path):
    with pytest.raises(pareg.InputError, match="--interleaved-along does not go"):
        pareg.watch(tmp_path, tmp_path / "out", interleaved_along="X", wavelengths=(532, 558))
    with pytest.raises(pareg.InputError, match=r"mean\.tif is an input"):
        pareg.watch(tmp_path, stabilized, idle_seconds=0, reference=stabilized / "mean.tif", overwrite=True)
