"""Learn a model that is certified at every site, from few of their rows.

These names are the supported Python interface. docs/analysts/python.md has examples.
"""

from collab_core.base.errors import CollabError
from collab_pac.calls import certify, describe, monitor, resume, run, simulate
from collab_pac.estimator import CollabClassifier, CollabRegressor
from collab_pac.model import Model, convert, load
from collab_pac.result import Result
from collab_pac.session import Session

__all__ = [
    "CollabClassifier",
    "CollabError",
    "CollabRegressor",
    "Model",
    "Result",
    "Session",
    "certify",
    "convert",
    "describe",
    "load",
    "monitor",
    "resume",
    "run",
    "simulate",
]
