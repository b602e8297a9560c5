"""Training."""

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from stepdown import _core
from stepdown._arrays import DTYPES, Feeder, Port, as_array, to_tensor
from stepdown._reasons import Error
from stepdown._session import StrPath, settings_of, warn
from stepdown._supplements import Supplements

FLOAT32, INT64, FLOAT64 = 1, 7, 11


class Scores(NamedTuple):
    """Means over a batch. The accuracy is from 0 to 1, and NaN unless the loss is cross-entropy."""

    loss: float
    accuracy: float


class Trainer:
    """Trains a model's first output, on the best backend that works.

    `loss` may be "mse", and `optimizer` "sgd". The learning rate is 0.001 for Adam and 0.01 for SGD
    unless it is given. `frozen` names weights, with * for any text. The rest is as for a session.
    """

    __module__ = "stepdown"

    def __init__(
        self,
        model: StrPath | bytes | bytearray | memoryview,
        loss: str = "cross_entropy",
        optimizer: str = "adam",
        learning_rate: float | None = None,
        *,
        momentum: float = 0,
        seed: int = 0,
        frozen: str | Sequence[str] = (),
        external_data: Any = None,
        custom_ops: Any = (),
        **options: object,
    ) -> None:
        if learning_rate == 0:  # To the library, that is the default.
            raise Error("option.invalid", "'learning_rate' is 0.", remedy="Give one above 0.")
        source = bytes(model) if isinstance(model, bytes | bytearray | memoryview) else Path(model)
        names = [frozen] if isinstance(frozen, str) else [*frozen]
        recipe = (loss, optimizer, learning_rate or 0, momentum, seed % 2**64, names)
        self._supplements = Supplements(external_data, custom_ops)
        self._trainer = _core.Trainer(source, recipe, settings_of(options), self._supplements.raw())
        self._lock = threading.Lock()
        self._feeder = Feeder(self._trainer.ports())
        self.inputs: tuple[Port, ...] = self._feeder.ports
        warn(self._trainer)

    def step(self, inputs: Mapping[str, Any] | Any, targets: Any) -> float:
        """Learns from a batch, and returns its mean loss. One that raises has changed nothing."""
        with self._turn() as trainer:
            return trainer.score(self._tensors(inputs, targets), True)[0]

    def evaluate(self, inputs: Mapping[str, Any] | Any, targets: Any) -> Scores:
        """Scores a batch as the saved model would, and learns nothing."""
        with self._turn() as trainer:
            return Scores(*trainer.score(self._tensors(inputs, targets), False))

    def set_note(self, note: str) -> None:
        """Sets a text that checkpoints carry and the report shows: where the data stands, say."""
        with self._turn() as trainer:
            trainer.set_note(note)

    def save(self, path: StrPath) -> None:
        """Writes the model with its new weights, for inference."""
        with self._turn() as trainer:
            trainer.save(Path(path))

    def save_checkpoint(self, path: StrPath) -> None:
        """Writes all that it takes to go on."""
        with self._turn() as trainer:
            trainer.save_checkpoint(Path(path))

    def load_checkpoint(self, path: StrPath) -> None:
        """Goes on from a checkpoint of the same model and settings."""
        with self._turn() as trainer:
            trainer.load_checkpoint(Path(path))

    def report(self) -> dict[str, Any]:
        """A session's report, with the steps so far and the weights that are learnt."""
        with self._turn() as trainer:
            return dict(json.loads(trainer.report()))

    def _tensors(self, inputs: Any, targets: Any) -> list[Any]:
        array = as_array("targets", targets, DTYPES[INT64])
        number = {"f4": FLOAT32, "f8": FLOAT64, "f2": FLOAT32}.get(array.dtype.str[1:], INT64)
        return [*self._feeder.tensors(inputs), (b"", *to_tensor("targets", array, number))]

    @contextmanager
    def _turn(self) -> Iterator[_core.Trainer]:
        try:
            with self._lock:
                yield self._trainer
        finally:
            warn(self._trainer, 5)
