"""De Santi 2024's three experiments on the breast phantom, in the form of its Table 2."""

import argparse

from common import print_hardware, print_table

import pareg
from pareg.evaluation.phantoms import Breast, Visit
from pareg.pipelines.registry import method_class

VISITS = {
    **{f"repositioned {n}": Visit.repositioned(200 + n) for n in (1, 2, 3, 4)},
    **{f"mispositioned {n}": Visit.repositioned(210 + n, badly=True) for n in (1, 2)},
    **{f"870 nm {n}": Visit.repositioned(200 + n, wavelength=870) for n in (1, 2)},
    **{f"cup × {cup}": Visit.repositioned(220 + n, cup=cup) for n, cup in enumerate((0.92, 0.88, 0.85, 1.04, 1.06))},
}


def figures(scores: dict) -> list:
    return [scores["psnr"], scores["ncc"], scores["dsc"], f"{scores['tre']:.2f} ± {scores['tre_sd']:.2f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=("muvinn", "muvinn-paper"), default="muvinn")
    parser.add_argument("--voxel", type=float, default=0.4, help="in mm")
    arguments = parser.parse_args()
    method = method_class("pairs", arguments.method)()
    levels = list(method.recipe((1, 1, 1)).schedule)
    finest_only = method.with_parts(schedule=levels[-1:] * len(levels))
    breast, rows = Breast(200, arguments.voxel), []
    fixed = breast.scan()
    for name, visit in VISITS.items():
        moving, landmarks = breast.scan(visit), breast.landmarks(visit)
        full, flat = (
            pareg.register(fixed, moving, method=own, landmarks=landmarks).metrics for own in (method, finest_only)
        )
        rows.append([name, *figures(full["before"]), *figures(full["after"]), figures(flat["after"])[-1]])
    print_hardware()
    names = [f"{figure} {stage}" for stage in ("before", "after") for figure in ("PSNR", "NCC", "DSC", "TRE")]
    print_table(f"{arguments.method}; TRE in mm", ["Pair", *names, "TRE without coarse-to-fine"], rows)
