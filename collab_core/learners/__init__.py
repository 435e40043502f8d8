"""Rows in, a plain-data model out."""

from collections.abc import Callable
from typing import TypeAlias

from collab_core.data.rows import Rows
from collab_core.models.model import Model

# The same rows always give the same model.
Learner: TypeAlias = Callable[[Rows], Model]
