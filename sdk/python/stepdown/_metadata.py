"""What a model says about itself."""

from collections.abc import Iterator, Mapping


def decoded(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


class Metadata(Mapping[str, str]):
    """A mapping of the model's own keys. The fields that every model has are attributes.

    The two are kept apart because many models have keys of their own called "version" or
    "description".
    """

    __module__ = "stepdown"

    def __init__(self, texts: list[bytes], version: int, own: list[tuple[bytes, bytes]]) -> None:
        (
            self.producer,
            self.producer_version,
            self.description,
            self.domain,
            self.graph_name,
            self.graph_description,
        ) = map(decoded, texts)
        self.version = version
        self._own = {decoded(key): decoded(value) for key, value in own}

    def __getitem__(self, key: str) -> str:
        return self._own[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._own)

    def __len__(self) -> int:
        return len(self._own)

    def __repr__(self) -> str:
        return (
            f"Metadata(producer={self.producer!r}, description={self.description!r}, "
            f"version={self.version}, {self._own!r})"
        )
