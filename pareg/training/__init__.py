"""Datasets, losses, Ignite engines, metrics and handlers for the bundles."""

from pareg.training.datasets import FramePairs, PreparedMovies
from pareg.training.estimators import MovieEstimator, PairEstimator
from pareg.training.evaluator import CaseEvaluator
from pareg.training.fit_trainer import FitTrainer
from pareg.training.handlers import Checkpoints, MlflowLogger
from pareg.training.metrics import Score
from pareg.training.step import RegistrationLoss, Warping
from pareg.training.trainer import RegistrationTrainer, RegistrationValidator

__all__ = [
    "CaseEvaluator",
    "Checkpoints",
    "FitTrainer",
    "FramePairs",
    "MlflowLogger",
    "MovieEstimator",
    "PairEstimator",
    "PreparedMovies",
    "RegistrationLoss",
    "RegistrationTrainer",
    "RegistrationValidator",
    "Score",
    "Warping",
]
