"""Training."""

import json
import operator
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepdown import _core
from stepdown._arrays import DTYPES, Feeder, Port, as_array, results_by_name, to_tensor
from stepdown._reasons import Error
from stepdown._session import StrPath, settings_of, warn
from stepdown._supplements import Supplements

FLOAT32, INT64, FLOAT64 = 1, 7, 11

CHANGEABLE_SETTINGS = ("learning_rate", "weight_decay", "clip_norm", "ignore_index", "accumulate")
# What a caller may take for such a setting. "lr" is PyTorch's name for the first.
FIXED_SETTINGS = ("loss", "optimizer", "momentum", "seed", "frozen", "lr")


class Scores(NamedTuple):
    """Means over a batch. The accuracy is from 0 to 1, and NaN if the loss is "mse"."""

    loss: float
    accuracy: float


def weight_tensor(name: str, value: Any) -> Any:
    """Floats keep their precision: the library rounds them to the weight's own type."""
    array = as_array(name, value, DTYPES[FLOAT64])
    if array.dtype.kind in "iu":
        array = array.astype(np.float64)
    number = FLOAT32 if array.dtype == np.float32 else FLOAT64
    return (str(name).encode(errors="surrogateescape"), *to_tensor(name, array, number))


@contextmanager
def reading_setting(name: str, value: object) -> Iterator[None]:
    """Names the setting whose value can't be converted."""
    try:
        yield
    except (TypeError, ValueError) as error:
        required = "a whole number" if name in ("ignore_index", "accumulate") else "a number"
        message = f"{name!r} has a value that can't be used."
        raise Error("option.invalid", message, repr(value), required, "Correct it.") from error


def number_of(name: str, value: Any) -> float:
    """None is 0. Text is read too, since YAML gives 1e-3 as text."""
    with reading_setting(name, value):
        return 0 if value is None else float(value)


def change_setting(trainer: _core.Trainer, name: str, value: Any) -> None:
    with reading_setting(name, value):
        match name:
            case "learning_rate":
                trainer.set_learning_rate(float(value))
            case "weight_decay":
                trainer.set_weight_decay(float(value))
            case "clip_norm":
                trainer.set_clip_norm(number_of(name, value))
            case "ignore_index":
                trainer.set_ignore_index(None if value is None else operator.index(value))
            case "accumulate":
                trainer.set_accumulate(operator.index(value))


class Trainer:
    """Trains a model's first output, on the best backend that works.

    `loss` may be "bce" or "mse", and `optimizer` "adamw" or "sgd". `frozen` names weights, with *
    for any text. docs/training.md has the defaults and the formulas. The rest is as for a session.

    The five settings that are attributes may be assigned, and hold from the next step on.
    """

    __module__ = "stepdown"

    learning_rate: float
    weight_decay: float
    clip_norm: float | None
    ignore_index: int | None
    accumulate: int

    def __init__(
        self,
        model: StrPath | bytes | bytearray | memoryview,
        loss: str = "cross_entropy",
        optimizer: str = "adam",
        learning_rate: float | None = None,
        *,
        momentum: float = 0,
        weight_decay: float | None = None,
        clip_norm: float | None = None,
        ignore_index: int | None = None,
        accumulate: int = 1,
        seed: int = 0,
        frozen: str | Sequence[str] = (),
        external_data: Any = None,
        custom_ops: Any = (),
        **options: object,
    ) -> None:
        rate = number_of("learning_rate", learning_rate)
        if learning_rate is not None and rate == 0:  # To the library, that is the default.
            raise Error("option.invalid", "'learning_rate' is 0.", remedy="Give one above 0.")
        source = bytes(model) if isinstance(model, bytes | bytearray | memoryview) else Path(model)
        names = [frozen] if isinstance(frozen, str) else [*frozen]
        recipe = (loss, optimizer, rate, number_of("momentum", momentum), seed % 2**64, names)
        self._supplements = Supplements(external_data, custom_ops)
        self._lock = threading.Lock()
        self._trainer = _core.Trainer(source, recipe, settings_of(options), self._supplements.raw())
        self._feeder = Feeder(self._trainer.ports())
        self.inputs: tuple[Port, ...] = self._feeder.ports
        warn(self._trainer)

        defaults = json.loads(self._trainer.report())["training"]
        self.learning_rate = defaults["learning_rate"]
        self.weight_decay = defaults["weight_decay"] if weight_decay is None else weight_decay
        self.clip_norm = clip_norm
        self.ignore_index = ignore_index
        self.accumulate = accumulate

    def __setattr__(self, name: str, value: Any) -> None:
        is_open = hasattr(self, "_trainer")  # A subclass may keep its arguments before that.
        is_a_result = name == "loss" and not isinstance(value, str)
        if is_open and name in CHANGEABLE_SETTINGS:
            with self._turn() as trainer:
                change_setting(trainer, name, value)
        elif is_open and name in FIXED_SETTINGS and not is_a_result:
            changeable = ", ".join(CHANGEABLE_SETTINGS)
            message = f"Assigning {name!r} doesn't change training. Only these do: {changeable}."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        super().__setattr__(name, value)

    def step(self, inputs: Mapping[str, Any] | Any, targets: Any) -> float:
        """Learns from a batch, and returns its mean loss. One that raises has changed nothing."""
        with self._turn() as trainer:
            return trainer.score(self._tensors(inputs, targets), True)[0]

    def evaluate(self, inputs: Mapping[str, Any] | Any, targets: Any) -> Scores:
        """Scores a batch as the saved model would, and learns nothing."""
        with self._turn() as trainer:
            return Scores(*trainer.score(self._tensors(inputs, targets), False))

    def predict(self, inputs: Mapping[str, Any] | Any) -> dict[str, NDArray[Any]]:
        """The outputs by name, as a session of the saved model would give them."""
        with self._turn() as trainer:
            return results_by_name(trainer.predict(self._feeder.tensors(inputs)))

    def weights(self) -> dict[str, NDArray[Any]]:
        """A copy of what training changes: the learnt weights, and batch norm's statistics."""
        with self._turn() as trainer:
            return results_by_name(trainer.weights())

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Sets any of those, or none if it raises. The optimiser's state stays."""
        tensors = [weight_tensor(name, value) for name, value in weights.items()]
        with self._turn() as trainer:
            trainer.set_weights(tensors)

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
        """Goes on from a checkpoint of the same model and settings.

        A learning rate that had been assigned comes back, unless this trainer was given another.
        """
        with self._turn() as trainer:
            trainer.load_checkpoint(Path(path))
            super().__setattr__("learning_rate", trainer.learning_rate())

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
