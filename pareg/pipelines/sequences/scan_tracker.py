"""Following a movie through its growing reference. Here lines are rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pareg.core.runtime import in_threads
from pareg.core.scan_map import ScanMap
from pareg.core.spline_warp import slide_rows
from pareg.pipelines.sequences.atlas import Atlas, View, rigid
from pareg.pipelines.sequences.features import Features
from pareg.pipelines.sequences.judgement import Judgement, judge, match_of
from pareg.pipelines.sequences.mean_geometry import in_mean_geometry
from pareg.pipelines.sequences.scan_fit import ScanFit, first_variances
from pareg.pipelines.sequences.scan_model import ScanModel

DEPTHS, DEPTH_SIGNAL = (8, 48), 6.0
"""A place freezes once its tissue has this many times the power of its noise, within these numbers of frames."""
ROUND = 32
"""The tracker looks back at most this often, so that the frames in between can be fitted side by side."""
UNSEEN, UNFROZEN, WORTH_ADDING = 0.05, 0.4, 0.02
"""Shares of a frame. One with more on unseen or on unfrozen places is added at once, else at the end of its round."""
STRAY, STRAY_ANGLE = 3.0, 0.02
"""A new view is made once a frame lies this many of the coarsest pixels, or radians, from the last."""
SUSPECT = 0.7
"""A frame that matches less than this share of the usual is also sought in the whole map."""
POOR = 0.4
"""A fit with a larger estimated error, in grains, may have started in the wrong place."""
TURN_SEARCHES = (1, 2, 4, 8, 16, 32)
"""Every turn is tried for the first frame, after these numbers of lost ones, and then at each multiple of the last."""


@dataclass(frozen=True)
class Placement:
    """Where one frame lies."""

    motion: ScanMap
    jitter: np.ndarray
    """As in `ScanFit`."""
    judgement: Judgement
    angle: float
    place: np.ndarray
    """Of its centre in the reference."""
    variances: np.ndarray


class ScanTracker:
    """`place` depends on the tracker's state and changes nothing; `advance` takes the placements in order.

    `refine` takes a fit from its start to its end.
    """

    def __init__(self, model: ScanModel, refine: Callable[[ScanFit], None], stiffness: float = 1.0) -> None:
        self.model, self.refine, self.stiffness = model, refine, stiffness
        self.variances, self.usual_match = first_variances(model.grain), 0.0
        self._recent: list[tuple[float, np.ndarray]] = []
        self._lost = TURN_SEARCHES[0]
        self.jitters = True
        """Whether single lines may be shifted."""

    @property
    def ahead(self) -> int:
        """How many frames are left in this round."""
        return ROUND - len(self._recent)

    def judge_in_place(self, frame: Features) -> Judgement:
        """Of a frame that has been moved onto the reference by other means."""
        fit = ScanFit(self.model, frame, self.view, self.variances)
        fit.x, fit.freedom = np.zeros(self.model.size), 2.0
        fit.compare(0)
        return judge(fit)

    def _placement(self, fit: ScanFit, judgement: Judgement) -> Placement:
        motion = self.model.scan_map(fit.x, fit.view.pose)
        place = fit.view.place + fit.view.pose[:, :2] @ motion.scanner[:, 1:-1].mean(1)
        return Placement(motion, fit.jitter, judgement, fit.view.angle + self.model.turn(fit.x), place, fit.variances)

    def _started(self, frame: Features, view: View, whole: bool = False) -> ScanFit:
        fit = ScanFit(self.model, frame, view, self.variances, self.stiffness)
        fit.start(whole)
        return fit

    def _finished(self, fit: ScanFit) -> Placement:
        self.refine(fit)
        if self.jitters:
            fit.follow_jitter()
        return self._placement(fit, judge(fit))

    def _fitted(self, frame: Features, view: View, roughly: bool) -> Placement:
        """Short strips that hold little but a wide vessel slide along it, so a poor fit is tried from another start."""
        fit = self._started(frame, view)
        if roughly:
            fit.settle(len(self.model.scales) - 1)
            return self._placement(fit, match_of(fit))
        if not (found := self._finished(fit)).judgement.error > POOR * self.model.grain:
            return found
        other = self._finished(self._started(frame, view, whole=True))
        # A lone vessel that has changed matches poorly everywhere, and a little better wherever one wall fits.
        matches = other.judgement.match > max(found.judgement.match, SUSPECT * self.usual_match)
        return other if matches and other.judgement.error < found.judgement.error else found

    def _turns(self) -> np.ndarray:
        from pareg.pipelines.pairs.start import PoseSearch

        step = 3 * self.model.scales[-1].pixel / np.hypot(*self.atlas.centre)  # moves the corners by three pixels
        count = np.ceil(np.radians(PoseSearch.max_rotation) / step)
        return self.view.angle + step * np.arange(-count, count + 1)

    def place(self, frame: Features, roughly: bool = False) -> Placement:
        found = self._fitted(frame, self.view, roughly)
        if frame.blank or not (found.judgement.bad or found.judgement.match < SUSPECT * self.usual_match):
            return self._turned(frame, found, roughly)
        searches = [np.array([self.view.angle])]
        if not roughly and (self._lost in TURN_SEARCHES or (self._lost and self._lost % TURN_SEARCHES[-1] == 0)):
            searches.append(self._turns())
        for angles in searches:
            angle, place = self.atlas.search(frame.levels[-1], angles)
            if angle != self.view.angle or np.abs(place - found.place).max() > STRAY * self.model.scales[-1].pixel:
                other = self._fitted(frame, self.atlas.view(angle, place), roughly)
                if other.judgement.evidence > found.judgement.evidence:
                    found = other
            if not found.judgement.bad and found.judgement.match >= SUSPECT * self.usual_match:
                break
        return self._turned(frame, found, roughly)

    def _turned(self, frame: Features, found: Placement, roughly: bool) -> Placement:
        """Fit a frame again if it is turned far against the view in which it was found."""
        view_angle = np.arctan2(found.motion.pose[0, 1], found.motion.pose[0, 0])
        if roughly or found.judgement.bad or abs(np.sin(found.angle - view_angle)) < 2 * STRAY_ANGLE:
            return found
        other = self._fitted(frame, self.atlas.view(found.angle, found.place), roughly)
        return other if other.judgement.evidence > found.judgement.evidence else found

    def _placed(self, frame: Features, placement: Placement) -> tuple[np.ndarray, list[np.ndarray]]:
        images = [image.copy() for image in (frame.levels[0], *frame.pictures)]
        for image in images:
            if len(placement.jitter):
                slide_rows(image, None, -placement.jitter)
            image[placement.judgement.damaged] = np.nan
        return self.atlas.placed(images, placement.motion)

    def _strayed(self, placement: Placement) -> bool:
        far = np.abs(placement.place - self.view.place).max() > STRAY * self.model.scales[-1].pixel
        return bool(far or abs(placement.angle - self.view.angle) > STRAY_ANGLE)

    def _look_at(self, placement: Placement) -> None:
        self.view = self.atlas.view(placement.angle if abs(placement.angle) > STRAY_ANGLE else 0.0, placement.place)

    def advance(self, frame: Features, placement: Placement) -> bool:
        """Take in the next frame. If this returns True, placements of later frames must be made anew."""
        if placement.judgement.bad:
            self._lost += not frame.blank
            return not frame.blank
        was_lost, self._lost = self._lost, 0
        self._recent.append((placement.judgement.match, placement.variances))
        counts = self.atlas.counts_under(placement.motion)
        unseen, unfrozen = (np.count_nonzero(counts < least) / len(counts) for least in (1, self.atlas.depth))
        # What stays void in every frame is never seen, so only growth beyond the last look is urgent.
        urgent = unseen > self._unseen + UNSEEN or unfrozen - unseen > UNFROZEN * (1 - unseen)
        if not (urgent or was_lost or self._strayed(placement) or len(self._recent) >= ROUND):
            return False
        adding = unfrozen > WORTH_ADDING and placement.judgement.sound
        if adding:
            self.atlas.add(*self._placed(frame, placement))
        if adding or self._strayed(placement):
            self._look_at(placement)
        self._learn(placement)
        return True

    def _learn(self, last: Placement) -> None:
        matches, variances = zip(*self._recent, strict=True)
        share = min(len(matches) / 4, 1) if self.usual_match else 1
        self.usual_match += share * (float(np.median(matches)) - self.usual_match)
        self.variances = self.variances ** (1 - share) * np.median(variances, 0) ** share
        self._recent, self._unseen = [], float((self.atlas.counts_under(last.motion) == 0).mean())

    def _rebuild(self, frames: Sequence[Features], placements: Sequence[Placement], depth: int) -> None:
        self.atlas = Atlas(self.model.shape, self.model.grain, depth)
        for placed in in_threads(lambda pair: self._placed(*pair), list(zip(frames, placements, strict=True))):
            self.atlas.add(*placed)
        self._look_at(placements[0])

    def begin_with(self, seed: Features) -> Placement:
        """Make one frame the reference, as it is."""
        depth = int(np.clip(DEPTH_SIGNAL * (1 / max(seed.structure, 1e-3) - 1), *DEPTHS))
        centre = (np.array(seed.shape) - 1) / 2
        unmoved = self.model.scan_map(np.zeros(self.model.size), rigid(0, centre, centre))
        placement = Placement(unmoved, np.zeros(0), Judgement.perfect(seed), 0.0, centre, self.variances)
        self._rebuild([seed], [placement], depth)
        self._unseen = float((self.atlas.counts_under(unmoved) == 0).mean())
        return placement

    def survey(self, frames: Sequence[Features], roughly: bool) -> list[Placement]:
        """The placements of consecutive frames in the reference as it is. Only the view follows them."""
        placements: list[Placement] = []
        for start in range(0, len(frames), ROUND // 4):
            placements += in_threads(lambda frame: self.place(frame, roughly), frames[start : start + ROUND // 4])
            good = [placement for placement in placements[start:] if not placement.judgement.bad]
            if good and self._strayed(good[-1]):
                self._look_at(good[-1])
        return placements

    def begin(self, frames: Sequence[Features], seed: int, mean_geometry: bool) -> None:
        """Make the reference from a movie's first frames. It lies where the `seed` does."""
        first, others = self.begin_with(frames[seed]), [*frames[seed + 1 :], *frames[:seed]]
        depth, placements = self.atlas.depth, self.survey(others, roughly=mean_geometry)
        good = [(frames[seed], first), *_sound(others, placements)]
        if len(good) == 1:
            self._look_at(first)
            return
        frames, placements = (list(part) for part in zip(*good, strict=True))
        if mean_geometry:
            motions = in_mean_geometry([placement.motion for placement in placements])
            rough = [replace(placement, motion=motion) for placement, motion in zip(placements, motions, strict=True)]
            # Each frame's jitter blurs this first mean, which is better than if one frame's were to shape it.
            for count in (depth, len(frames)):
                self._rebuild(frames[:count], rough[:count], count)
                placements = self.survey(frames[:depth], roughly=False)
                if len(frames) <= depth or not any(len(placement.jitter) for placement in placements):
                    break
            good = _sound(frames[:depth], placements) or [(frames[0], rough[0])]
            frames, placements = (list(part) for part in zip(*good, strict=True))
        self._rebuild(frames, placements, max(depth, len(frames)))
        fitted = placements if mean_geometry else placements[1:]
        self._recent = [(placement.judgement.match, placement.variances) for placement in fitted]
        self._learn(placements[0])


def _sound(frames: Sequence[Features], placements: Sequence[Placement]) -> list[tuple[Features, Placement]]:
    """The frames that match about as well as the others, with their placements."""
    good = [pair for pair in zip(frames, placements, strict=True) if pair[1].judgement.sound]
    usual = np.median([placement.judgement.match for _, placement in good]) if good else 0
    return [pair for pair in good if pair[1].judgement.match >= SUSPECT * usual]
