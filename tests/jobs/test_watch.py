import io
import threading
import time

import numpy as np
import tifffile

import pareg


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
