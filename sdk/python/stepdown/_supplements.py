"""What a program gives beside a model: its external data, and custom ops."""

import os
from collections.abc import Iterable, Mapping

from stepdown._custom_ops import Adapter, CustomOp

ExternalData = Mapping[str, bytes | bytearray | memoryview]


def encoded(name: str) -> bytes:
    if "\0" in name:
        raise ValueError(f"{name!r} has a null character.")
    return name.encode(errors="surrogateescape")


class Supplements:
    """It must outlive the library's session, which only borrows the adapters."""

    def __init__(
        self, external_data: ExternalData | None, custom_ops: Iterable[CustomOp] | None
    ) -> None:
        if external_data is not None and not isinstance(external_data, Mapping):
            raise TypeError(
                "`external_data` maps each file's location to its bytes. "
                "To name a folder, use `external_data_dir`."
            )
        self.external_data = {
            os.fspath(location): data if isinstance(data, bytes) else memoryview(data).tobytes()
            for location, data in (external_data or {}).items()
        }
        self.custom_ops = tuple(custom_ops or ())
        if not all(isinstance(op, CustomOp) for op in self.custom_ops):
            raise TypeError("`custom_ops` is a list of stepdown.CustomOp.")
        self.adapters = [Adapter(op) for op in self.custom_ops]

    def raw(self) -> tuple[list[tuple[bytes, bytes]], list[tuple[bytes, bytes, object]]]:
        """As `_core` takes them."""
        files = [(encoded(location), data) for location, data in self.external_data.items()]
        ops = zip(self.custom_ops, self.adapters, strict=True)
        return files, [(encoded(op.domain), encoded(op.name), adapter) for op, adapter in ops]

    def keywords(self) -> dict[str, object]:
        """Those that open a session with the same again."""
        given = {"external_data": self.external_data, "custom_ops": self.custom_ops}
        return {name: value for name, value in given.items() if value}
