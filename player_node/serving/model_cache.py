"""The models that a node has been sent."""

from collections import OrderedDict

from collab_core.base.errors import Reason, RefusalError
from collab_core.models.model import Model
from collab_core.protocol.policy import MAX_MODEL_BYTES

_MAX_BYTES = 2 * MAX_MODEL_BYTES
_MAX_MODELS = 512


class ModelCache:
    """The most recently used models. Sites in one process share one cache."""

    def __init__(self) -> None:
        self._models: OrderedDict[str, tuple[Model, int]] = OrderedDict()

    def put(self, model: Model, size: int) -> None:
        self._models[model.sha256] = (model, size)
        self._models.move_to_end(model.sha256)
        held = sum(size for _, size in self._models.values())
        while len(self._models) > _MAX_MODELS or held > _MAX_BYTES:
            held -= self._models.popitem(last=False)[1][1]

    def get(self, sha256: str) -> Model:
        if sha256 not in self._models:
            raise RefusalError(
                Reason.UNKNOWN_MODEL, "This node does not hold that model. Send it with LoadModel."
            )
        self._models.move_to_end(sha256)
        return self._models[sha256][0]
