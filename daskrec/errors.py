"""The errors that input can cause. Each message names the cause and, where there is one, the remedy."""

from typing import Any


class DaskrecError(Exception):
    """Base of every error caused by input."""


class LogError(DaskrecError, ValueError):
    """A log, feature table or id list cannot be read without guessing."""


class SettingError(DaskrecError, ValueError):
    """A hyperparameter or an option has a value that cannot work."""


class StoreError(DaskrecError):
    """A saved model, matrix or checkpoint cannot be opened, or an output cannot be written."""


class ClusterError(DaskrecError):
    """The cluster cannot run the job, or no longer holds its data."""


class TrainingError(DaskrecError):
    """Training diverged, or a model was used before it was fitted."""


class GateError(DaskrecError):
    """`update(gate=True)` found a baseline clearly better on the new rows, and left the model as it was.

    score: the model's and the baselines' figures on those rows, as a `LiveScore`.
    """

    def __init__(self, message: str, score: Any = None) -> None:
        super().__init__(message)
        self.score = score


class FileGoneError(StoreError):
    """A block's file is no longer at its URL. The only argument is its path."""

    def __str__(self) -> str:
        return f"{self.args[0]} is gone, or this host cannot see it. If its folder was saved over, load it again."
