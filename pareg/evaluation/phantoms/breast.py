"""A breast in a cup, scanned again after repositioning."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from pareg.core.filters import gaussian
from pareg.core.grid import Grid
from pareg.core.image import Image, Volume
from pareg.evaluation.phantoms.anatomy import Vessel, bumps, draw, grow_tree

BOX = np.array([184.0, 184.0, 80.0])
"""x, y, z in mm. The nipple points to z = 0."""
CUP_RADIUS = 88.0
APEX = np.array([92.0, 92.0, 8.0])
CENTRE = APEX + np.array([0, 0, CUP_RADIUS])
LIT_DEPTH = 68.0
"""The z beyond which no light arrives."""
SIGMAS, BRIGHTNESS, LENGTHS = (0.75, 0.5, 0.35), (0.6, 0.4, 0.25), (130.0, 36.0, 15.0)
"""By generation."""
STEP = 0.15
SLIDING_DEPTH = 14.0
RING_PERIOD, RING_REACH, RING_Z = 2.6, 16.0, 16.0
"""In mm: a few resolution cells apart, and near the axis just behind the nipple, as in De Santi 2024's figures."""
ABSORPTION = {720: (0.7, 1.0, 0.07), 870: (1.1, 0.8, 0.035)}
"""Of arteries, veins and skin, by wavelength in nm."""


@dataclass(frozen=True)
class Visit:
    """How one scan differs from the first. The default is the first."""

    seed: int = 0
    turn_degrees: float = 0.0
    squeeze_mm: float = 0.0
    """The size of the smooth, non-rigid part of the motion."""
    cup: float = 1.0
    """The cup's size relative to the first one."""
    shift_mm: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Of the cup in the scanner."""
    wavelength: int = 720
    noise: float = 0.006
    missed: float = 0.1
    """The share of branches that this scan happens not to show."""
    widths: dict[int, float] = field(default_factory=dict)
    """Factors on the width of vessels, by their place in `Breast.vessels`; 0 removes one."""
    lesion_mm: float = 0.0
    """The diameter of a bright ball at `Breast.lesion`."""
    tumour_mm: tuple[float, float] | None = None
    """The radius of a tumour there at the first scan and at this one. Its vessels and the tissue around it follow."""
    slide_mm: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """How far the tissue deeper than `SLIDING_DEPTH` has slid under the rest."""
    trees_mm: dict[int, tuple[float, float, float]] = field(default_factory=dict)
    """Shifts of whole trees on their own, by their number. `Breast.landmarks` follows them; `moved` cannot."""
    speckle: float = 0.3
    """The skin's grain, as a share of its brightness. It is new at every scan."""
    rings: float = 0.015
    """The height of the ripples around the scanner's axis, which stay with the scanner."""

    @classmethod
    def repositioned(cls, seed: int, *, badly: bool = False, **changes: object) -> "Visit":
        """Lying down again, as usual (about 8 mm off) or `badly` (about 25 mm)."""
        motion = {"turn_degrees": 24.0 if badly else 7.0, "squeeze_mm": 3.0 if badly else 2.0}
        return cls(seed, **(motion | changes))  # type: ignore[arg-type]


def _depth(points: np.ndarray) -> np.ndarray:
    return CUP_RADIUS - np.linalg.norm(points - CENTRE, axis=-1)


def _at_depth(points: np.ndarray, depth: np.ndarray) -> np.ndarray:
    return CENTRE + (points - CENTRE) * ((CUP_RADIUS - depth) / (CUP_RADIUS - _depth(points)))[:, None]


def _around_tumour(points: np.ndarray, centre: np.ndarray, before: float, after: float) -> np.ndarray:
    """The tumour changes its radius evenly, and the tissue around it keeps its volume."""
    distance = np.linalg.norm(points - centre, axis=1, keepdims=True).clip(before)
    return centre + (points - centre) * np.cbrt(1 + (after**3 - before**3) / distance**3)


class Breast:
    """Vessel trees under a skin shell. Each scan is drawn from the centrelines, so none interpolates another.

    `scale` multiplies every length: 0.05 gives a mesoscopy volume. `extent` is the share of the box that is scanned.
    `tumour_trees` small trees cross the place of the `lesion`.
    """

    def __init__(
        self,
        seed: int = 0,
        voxel_mm: float | tuple[float, float, float] = 0.8,
        *,
        trees: int = 10,
        scale: float = 1.0,
        extent: float = 1.0,
        tumour_trees: int = 0,
    ) -> None:
        rng, self.scale = np.random.default_rng([seed, 1]), scale
        sizes = np.rint(BOX * [extent, extent, 1] * scale / voxel_mm).astype(int)
        self.grid = Grid.regular(sizes[::-1].tolist(), voxel_mm)
        self.grid.affine[:2, 3] = BOX[:2] * (1 - extent) / 2 * scale
        self.vessels: list[Vessel] = []
        for tree in range(trees):
            angle = 2 * np.pi * (0.382 * tree + 0.05 * rng.normal())
            around = np.array([np.cos(angle), np.sin(angle), 0])
            heading = -around + 0.35 * rng.normal(size=3) * [1, 1, 0]
            level = 2.5 + 34 * (tree / trees) ** 2.5
            for vessel in grow_tree(rng, 70 * around, heading, LENGTHS, STEP, tree):
                self.vessels.append(Vessel(self._wrap(vessel.points, level), vessel.generation, tree))
        self.lesion = scale * (APEX + np.array([14.0, -10.0, 20.0]))
        for tree in range(trees, trees + tumour_trees):
            heading = rng.normal(size=3)
            root = self.lesion / scale + rng.normal(0, 4, 3) - 13 * heading / np.linalg.norm(heading)
            grown = grow_tree(rng, root, heading, (0, 26, 10), STEP, tree, generation=1)
            self.vessels += [vessel for vessel in grown if _depth(vessel.points).min() > 1]

    def depth(self, points: np.ndarray) -> np.ndarray:
        """How far (n, 3) points of the first scan lie below the skin."""
        return self.scale * _depth(np.asarray(points, float) / self.scale)

    @staticmethod
    def _wrap(flat: np.ndarray, level: float) -> np.ndarray:
        """Bend a tree that grew about a plane into the cup, `level` mm below the skin."""
        depth = 1.5 + np.logaddexp(0, level - 1.5 + 0.45 * flat[:, 2])
        reach = np.linalg.norm(flat[:, :2], axis=1, keepdims=True) + 1e-9
        polar = reach / (CUP_RADIUS - level)
        return CENTRE + (CUP_RADIUS - depth[:, None]) * np.c_[flat[:, :2] / reach * np.sin(polar), -np.cos(polar)]

    def _motion(self, visit: Visit) -> Callable[[np.ndarray], np.ndarray]:
        """Tissue slides under a shell that the cup holds in place, so the skin says little about the motion."""
        rng = np.random.default_rng([visit.seed, 2])
        axis = rng.normal(size=3) * [0.6, 0.6, 1]
        turn = Rotation.from_rotvec(axis / np.linalg.norm(axis) * visit.turn_degrees, degrees=True)
        broad, narrow = (bumps(rng, np.zeros(3), BOX, width, 3) for width in (34.0, 17.0))

        def move(points: np.ndarray) -> np.ndarray:
            if visit.tumour_mm:
                points = _around_tumour(points, self.lesion / self.scale, *np.divide(visit.tumour_mm, self.scale))
            points = points + visit.slide_mm * (1 + np.tanh(_depth(points) - SLIDING_DEPTH))[:, None] / 2
            free = points + visit.squeeze_mm * (broad(points) + 0.25 * narrow(points))
            held = np.exp(-_depth(points).clip(0) / 25)
            slid = _at_depth(free, held * _depth(points) + (1 - held) * _depth(free))
            return APEX + visit.cup * (CENTRE + turn.apply(slid - CENTRE) - APEX) + visit.shift_mm

        return move

    def moved(self, points: np.ndarray, visit: Visit) -> np.ndarray:
        """Where points of the first scan lie at this visit: the true fixed-to-moving map."""
        return self.scale * self._motion(visit)(np.asarray(points, float) / self.scale)

    def landmarks(self, visit: Visit) -> tuple[np.ndarray, np.ndarray]:
        """The forks that both the first scan and this visit's show: (fixed, moving)."""
        branches = [vessel for vessel in self.vessels if vessel.generation]
        fixed = self.scale * np.array([vessel.points[0] for vessel in branches])
        apart = self.scale * np.array([visit.trees_mm.get(vessel.tree, (0, 0, 0)) for vessel in branches])
        moving = self.moved(fixed + apart, visit)
        lit = np.maximum(fixed[:, 2], moving[:, 2]) < self.scale * (LIT_DEPTH - 6)
        seen = lit & self.grid.contains(fixed) & self.grid.contains(moving)
        return fixed[seen], moving[seen]

    def scan(self, visit: Visit | None = None) -> Image:
        visit = visit or Visit()
        rng, move = np.random.default_rng([visit.seed, 3]), self._motion(visit)
        grid = Grid(self.grid.shape, self.grid.affine / np.array([[self.scale]] * 3 + [[1]]))
        *blood, skin = ABSORPTION[visit.wavelength]
        groups: dict[float, list[tuple[np.ndarray, np.ndarray]]] = {}
        for number, vessel in enumerate(self.vessels):
            width, shown, gain = visit.widths.get(number, 1.0), rng.random(), rng.lognormal(0, 0.15)
            if width and (not vessel.generation or shown >= visit.missed):
                points = move(vessel.points + visit.trees_mm.get(vessel.tree, (0, 0, 0)))
                steps = np.gradient(points, axis=0)
                lengths = np.linalg.norm(steps, axis=1)
                # Detectors below the breast hear little of a vessel that runs toward them.
                heard = 1 - 0.7 * (steps[:, 2] / lengths) ** 2
                light = np.exp(-_depth(vessel.points) / 17) * heard * lengths / STEP
                brightness = BRIGHTNESS[vessel.generation] * blood[vessel.tree % 2] * gain * light
                groups.setdefault(SIGMAS[vessel.generation] * width, []).append((points, brightness))

        z, y, x = (grid.affine[2 - a, 3] + grid.spacing[a] * np.arange(n) for a, n in enumerate(grid.shape))

        def distance_from(point: np.ndarray) -> torch.Tensor:
            parts = [torch.from_numpy((along - at) ** 2).float() for along, at in zip((x, y, z), point, strict=True)]
            return (parts[2][:, None, None] + (parts[1][:, None] + parts[0])).sqrt_()

        shell = distance_from(APEX + visit.cup * (CENTRE - APEX) + visit.shift_mm).sub_(visit.cup * CUP_RADIUS)
        values = shell.div_(max(0.5, 0.6 * grid.spacing.max())).square_().clamp_max_(40).mul_(-0.5).exp_().mul_(skin)
        grain = grid.coarsened(1.6)
        grains = torch.from_numpy(np.random.default_rng([visit.seed, 4]).standard_normal(grain.shape, np.float32))
        values *= Volume(grains.mul_(visit.speckle).exp_(), grain).resized(grid.shape).values
        off_axis = np.hypot(y[:, None] - APEX[1], x - APEX[0])
        ripples = visit.rings * np.cos(2 * np.pi * off_axis / RING_PERIOD) * np.exp(-off_axis / RING_REACH)
        values.addcmul_(
            *(torch.from_numpy(part).float() for part in (np.exp(-(((z - RING_Z) / 7) ** 2))[:, None, None], ripples))
        )
        for sigma, parts in groups.items():
            points, brightness = (np.concatenate(part) for part in zip(*parts, strict=True))
            values += torch.from_numpy(draw(grid, points, brightness, sigma, STEP))
        if visit.lesion_mm:
            radius = distance_from(move(self.lesion[None] / self.scale)[0])
            values += radius.sub_(visit.lesion_mm / self.scale / 2).mul_(-3).sigmoid_().mul_(0.15)

        coarse = grid.coarsened(6.0)
        beams = np.exp(0.25 * bumps(rng, np.zeros(3), BOX, 35.0, 1)(coarse.points().reshape(-1, 3)))
        fluence = Volume(torch.from_numpy(beams.reshape(coarse.shape)).float(), coarse).resized(grid.shape).values
        values *= fluence.mul_(torch.from_numpy((LIT_DEPTH - z) / 2.5).float().sigmoid()[:, None, None])
        noise = gaussian(torch.from_numpy(rng.standard_normal(grid.shape, np.float32)), 0.3 / grid.spacing)
        return Image(values.add_(noise, alpha=visit.noise / float(noise.std())).clamp_min_(0).numpy(), self.grid)
