"""Learn a classifier that is certified at every site, from few of their rows.

These names are the supported Python interface. docs/python.md has examples.
"""

from collab_core._errors import CollabError
from collab_pac._calls import certify, resume, run, simulate
from collab_pac._estimator import CollabClassifier
from collab_pac._model import Model, convert, load
from collab_pac._result import Result
from collab_pac._session import Session

__all__ = [
    "CollabClassifier",
    "CollabError",
    "Model",
    "Result",
    "Session",
    "certify",
    "convert",
    "load",
    "resume",
    "run",
    "simulate",
]
