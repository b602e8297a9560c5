"""What is carried from one run to the next."""

import operator
from typing import Any, NoReturn

from stepdown import _core


class State:
    """A key-value cache or a recurrent state, from `Session.state`, for one call at a time."""

    __module__ = "stepdown"

    def __init__(self, state: _core.State) -> None:
        self._state = state

    @property
    def length(self) -> int:
        """The tokens in its cache, or 0 if it has none."""
        return self._state.length()

    def rewind(self, length: int) -> None:
        """Keeps only the first `length` tokens. 0 starts afresh, which any state can."""
        self._state.rewind(operator.index(length))

    def copy(self) -> "State":
        """Another for the same session, which goes its own way from here."""
        return State(self._state.copy())

    def __copy__(self) -> "State":
        return self.copy()

    def __deepcopy__(self, _memo: Any) -> "State":
        return self.copy()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A State belongs to one session in one process, and can't be pickled.")

    def __repr__(self) -> str:
        return f"<stepdown.State of length {self.length}>"
