"""Synthetic scans and movies whose true motion is known."""

from pareg.evaluation.phantoms.breast import Breast, Visit
from pareg.evaluation.phantoms.ear import Ear, EarMovie

__all__ = ["Breast", "Ear", "EarMovie", "Visit"]
