"""Datasets, losses, Ignite engines, metrics and handlers for the bundles."""

from pareg.training.datasets import FramePairs, PreparedMovies
from pareg.training.engines import FitTrainer, JobEvaluator
from pareg.training.handlers import Checkpoints, MlflowLogger
from pareg.training.step import RegistrationLoss, Warping
from pareg.training.trainer import RegistrationTrainer, RegistrationValidator

__all__ = [
    "Checkpoints",
    "FitTrainer",
    "FramePairs",
    "JobEvaluator",
    "MlflowLogger",
    "PreparedMovies",
    "RegistrationLoss",
    "RegistrationTrainer",
    "RegistrationValidator",
    "Warping",
]
