"""What follows the smooth fit where that leaves a misfit: a search for each region's shift, then a local field."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree
from torch import Tensor

from pareg.core.deformation import Deformation
from pareg.core.filters import gaussian
from pareg.core.grid import homogeneous
from pareg.core.image import Volume
from pareg.core.resample import resample_volume
from pareg.core.sampling import to_tensor
from pareg.pipelines.pairs.local_field import LocalField
from pareg.pipelines.pairs.misfit import MATCH, Misfit, misfit_of
from pareg.pipelines.pairs.patch_fit import CHANGED
from pareg.pipelines.pairs.patches import SIDE, Probes
from pareg.pipelines.pairs.scan import PROBE_PITCH, Scan
from pareg.pipelines.pairs.schedule import finest_intensity, smooth_intensity

HOPELESS = 0.35
"""With fewer vessels matched the pose is wrong, and a free field would only match others by chance."""
NEIGHBOURS, SLACK = 16, 0.35
"""A place has a misfit if so many probes around it are this many working voxels off: twice what noise does."""
LEAST_MISPLACED, LEAST_ASTRAY = 0.02, 0.03
"""The search runs for this share of misplaced vessels, or of probes on unmatched tissue. Lost branches make less."""
UNRELATED = 0.2
"""Tissue that correlates less is elsewhere. Skin that is in place stays above it, though its speckle is new."""
WIDESPREAD = 0.2
"""From this share of loose probes on, the whole field is free. Fewer that are only a little off are noise or skin."""
STRONG, SURVEYED = 1.0, 1500
"""Tissue between vessels is checked at so many places, where it has at least this share of their median contrast."""
MARGIN = 6.0
"""So many working voxels around a misfit are free to move, and all that is nearer to it than to a good fit."""
SEARCHES = {2: ((12_000, 8), (40_000, 4)), 3: ((50_000, 8), (150_000, 3))}
"""The voxels and the reach of each round. The first reaches a fifth of a volume's side, the second halves its error."""
SEARCH_STIFFNESS, FIELD_STIFFNESS = 0.1, {2: 0.05, 3: 0.015}
"""The cost of a jump of one voxel between nodes. A match gains about 1, so a region can afford to slide by several."""
LEVELS = ((smooth_intensity, 1.5, 5), (finest_intensity, 0.9, 6))
"""The local field's features, its patches' pitch in working voxels, and its steps."""
FAINT = 0.1
"""Of the median contrast on vessels: a patch with this much counts half."""
FREE, PINNED = 5e-4, 3.0
"""The weights that hold a node in place: far below a patch's, and above it."""


@dataclass(frozen=True)
class Need:
    """Points at which the smooth fit was checked."""

    points: np.ndarray
    loose: np.ndarray
    """Whether each has a misfit."""
    structure: np.ndarray
    """The points between the vessels that the local field may follow."""
    lost: bool
    """Whether some lie further off than a patch can see."""
    signless: bool
    """Whether tissue that is bright in one scan may be dark in the other, as between modalities."""

    @classmethod
    def of(cls, fixed: Scan, moving: Scan, smooth: Deformation) -> "Need | None":
        misfit = misfit_of(fixed, moving, smooth)
        if misfit.share < HOPELESS:
            return None
        misplaced = misfit.misplaced[0] * misfit.weights
        structure = _clear_of_changed_vessels(fixed, moving, smooth)
        points = structure[:SURVEYED]
        probes = Probes(fixed.smooth, points, np.zeros(len(points)), PROBE_PITCH * fixed.step)
        places = smooth.to_moving(points)
        found = probes.compare(moving.smooth, places, smooth.jacobian(points))
        strong = (found.seen & (probes.contrast > STRONG * fixed.probes.contrast.median())).cpu().numpy()
        strong &= moving.allows(places)
        points, match = points[strong], found.match.cpu().numpy()[strong]
        signless = _has_other_contrast(misfit, points, match, fixed.step)
        astray = (np.abs(match) if signless else match) < MATCH

        everywhere = np.concatenate([misfit.points, points])
        offs = np.r_[np.where(misfit.matched, misfit.shifts.clip(max=1), 1), astray]
        weights = np.r_[misfit.errors[1], np.ones(len(points))]
        nearest = KDTree(everywhere).query(everywhere, min(NEIGHBOURS, len(everywhere)))[1].reshape(len(offs), -1)
        loose = (weights * offs)[nearest].sum(1) > SLACK * weights[nearest].sum(1).clip(NEIGHBOURS / 2)
        loose[: len(misplaced)] |= misplaced > 0.5
        strayed = ((np.abs(match) if signless else match) < UNRELATED) & loose[len(misplaced) :]
        tissue_astray = strayed.sum() > LEAST_ASTRAY * len(loose)
        loose |= tissue_astray  # tissue with so much structure can lead the whole field
        lost = tissue_astray or misplaced.sum() > LEAST_MISPLACED * misfit.weights.sum()
        if not lost and weights @ loose < WIDESPREAD * weights.sum():
            return None
        lost |= misplaced.sum() > 1  # once the stages run anyway, any misplaced vessel is worth the search
        told = (weights > 0.3) | loose
        return cls(
            everywhere[told],
            loose[told],
            structure,
            bool(lost),
            signless,
        )

    def frees(self, points: np.ndarray, step: float) -> np.ndarray:
        """Which of these (n, d) points may move."""
        if self.loose.mean() >= WIDESPREAD:
            return np.ones(len(points), bool)
        misfit, good = (KDTree(self.points[part]).query(points)[0] for part in (self.loose, ~self.loose))
        return misfit < np.maximum(good, MARGIN * step)


def _clear_of_changed_vessels(fixed: Scan, moving: Scan, smooth: Deformation) -> np.ndarray:
    """The fixed scan's structure points, without those whose patch holds the wall of a vessel of another width now."""
    (centres, radii), points = fixed.centrelines, fixed.structure_points
    widenings = fixed.widenings(moving, smooth.to_moving(centres))
    changed = np.abs(widenings) > CHANGED
    distances, which = KDTree(centres[changed]).query(points)
    walls = np.append((radii * np.exp(widenings.clip(0, 1)))[changed], 0)[which]
    reach = PROBE_PITCH * fixed.step * (SIDE[points.shape[1]] + 1) / 2 * np.sqrt(2)
    return points[distances > walls + reach]


def _has_other_contrast(misfit: Misfit, points: np.ndarray, match: np.ndarray, step: float) -> bool:
    """Beside matched vessels the tissue is in place. If it often correlates negatively there, its contrast differs."""
    beside = KDTree(misfit.points[misfit.matched]).query(points)[0] < MARGIN * step
    opposite, alike = ((sign * match[beside] > 0.8).sum() for sign in (-1, 1))
    return bool(opposite > max(alike / 2, NEIGHBOURS))


def _features(scan: Scan, spacing: float, signless: bool) -> Iterator[Volume]:
    for volume in ((scan.edges if signless else scan).work, scan.vessels):
        coarse = volume.coarsened(spacing, 0.5 * spacing)
        yield Volume(coarse.values - coarse.blurred(1.5 * spacing).values, coarse.grid)


@dataclass(frozen=True)
class LocalRefinement:
    """Lets regions move on their own, slide and shrink, and tissue without vessels follow its structure.

    `local_stiffness` is a factor on both stages' penalties. The field's nodes are `node_spacing` working voxels apart.
    """

    local_stiffness: float = 1.0
    node_spacing: float = 4.0

    def __call__(self, fixed: Scan, moving: Scan, smooth: Deformation, seed: int = 0) -> Deformation:
        need = Need.of(fixed, moving, smooth)
        if need is None:
            return smooth
        grid = fixed.work.grid
        nodes = grid.covering(grid.corners(), self.node_spacing * fixed.step, margin=0)
        field = LocalField(smooth, nodes, fixed.step, fixed.device)
        free = need.frees(nodes.points().reshape(-1, grid.ndim), fixed.step).reshape(nodes.shape)
        freedom = to_tensor(free, fixed.device).float()
        if need.lost:
            rng = np.random.default_rng(seed)
            for voxels, reach in SEARCHES[grid.ndim]:
                field.prepend(self._searched(field, fixed, moving, voxels, reach, need.signless, rng))
                field.shifts *= gaussian(freedom, [0.7] * grid.ndim)
                field.unfold()
            field.rebase()
        self._fit(field, fixed, moving, need, FREE + PINNED * (1 - freedom))
        return field.deformation()

    def _searched(
        self,
        field: LocalField,
        fixed: Scan,
        moving: Scan,
        voxels: int,
        reach: int,
        signless: bool,
        rng: np.random.Generator,
    ) -> Deformation:
        from pareg.pipelines.pairs.tree_search import NODE_STRIDE, search_shifts  # numba takes half a second to load

        spacing = max(fixed.work.grid.spacing_for(voxels), 1.5 * fixed.step)
        targets, sources = (list(_features(scan, spacing, signless)) for scan in (fixed, moving))
        grid, eye = targets[0].grid, np.eye(targets[0].grid.ndim)
        wide = grid.padded([(reach, reach)] * grid.ndim)
        so_far = Deformation.from_function(field.to_moving, wide)
        pairs = [
            (target.values.cpu().numpy(), resample_volume(source, so_far, wide).values.cpu().numpy())
            for target, source in zip(targets, sources, strict=True)
        ]
        shifts = search_shifts(pairs, reach, SEARCH_STIFFNESS * self.local_stiffness * grid.spacing / spacing, rng)
        shifts = np.pad(shifts, [(0, 0)] + [(1, 1)] * grid.ndim, "edge")
        nodes = replace(grid, shape=shifts.shape[1:], affine=grid.affine @ homogeneous(NODE_STRIDE * eye, -NODE_STRIDE))
        return Deformation(nodes, np.moveaxis(shifts, 0, -1) @ grid.linear.T)

    def _fit(self, field: LocalField, fixed: Scan, moving: Scan, need: Need, pins: Tensor) -> None:
        points = np.concatenate([fixed.vessel_points, need.structure])
        radii = np.pad(fixed.centrelines[1], (0, len(need.structure)))
        are_vessels = np.arange(len(points)) < len(fixed.vessel_points)
        free = need.frees(points, fixed.step)
        used = free | are_vessels
        points, radii, on_vessels = points[used], radii[used], to_tensor(are_vessels[used], fixed.device)
        stiffness = FIELD_STIFFNESS[field.nodes.ndim] * self.local_stiffness
        for features, pitch, steps in LEVELS:
            probes, source = Probes(features(fixed), points, radii, pitch * fixed.step), features(moving)
            weights = probes.weights(float(probes.contrast[on_vessels].median()), FAINT)
            for step in range(steps):
                places = field.to_moving(points)
                if step % 2 == 0:
                    jacobians = field.jacobians(points)
                found = probes.compare(source, places, jacobians)
                counted = to_tensor(moving.allows(places), fixed.device) & (
                    (found.match > 0) | (need.signless & ~on_vessels)
                )
                field.improve(probes, found, weights * counted, stiffness, pins)
            field.unfold()
