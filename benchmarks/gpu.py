"""The default methods on CUDA against the same machine's CPU: agreement and time, once everything is loaded."""

import numpy as np
from common import print_hardware, print_table

import pareg
from pareg.evaluation.phantoms import Breast, Ear, Visit

if __name__ == "__main__":
    breast, visit = Breast(800, 0.4), Visit.repositioned(801, badly=True)
    scans, landmarks, movie = (breast.scan(), breast.scan(visit)), breast.landmarks(visit), Ear(800).movie(40)
    frames, pairs, movies = np.tile(movie.frames, (16, 1, 1)), [], []
    for device in ("cpu", "cuda"):
        first, second = (pareg.register(*scans, landmarks=landmarks, device=device).metrics for _ in range(2))
        pairs.append([device, second["after"]["tre"], first["seconds"]["estimate"], second["seconds"]["estimate"]])
        for method in ("spline", "unet"):
            result = pareg.stabilize(frames, method=method, device=device)
            rate = len(frames) / (result.metrics["seconds"]["estimate"] + result.metrics["seconds"]["resample"])
            movies.append([device, method, movie.error(result.motion[: len(movie.frames)]), round(rate)])
    print_hardware()
    print_table("muvinn, 42M voxels", ["Device", "TRE, mm", "First estimate, s", "Second, s"], pairs)
    print_table("640 frames of 320 × 1024", ["Device", "Method", "Error, px", "Frames a second"], movies)
