"""Datasets, losses and Ignite handlers for the bundles."""

from pareg.training.datasets import FramePairs, PreparedMovies
from pareg.training.engines import FitTrainer, JobEvaluator
from pareg.training.handlers import Checkpoints, MlflowLogger, Progress
from pareg.training.step import RegistrationLoss, Warping

__all__ = [
    "Checkpoints",
    "FitTrainer",
    "FramePairs",
    "JobEvaluator",
    "MlflowLogger",
    "PreparedMovies",
    "Progress",
    "RegistrationLoss",
    "Warping",
]
