"""The benchmarks' results, as Markdown."""

import statistics
from dataclasses import dataclass

TIE = 0.05


@dataclass
class Row:
    label: str
    rounds: list[list[float]]  # Milliseconds, by engine.

    def ratios(self, peer: int) -> list[float]:
        """The quartiles of our speed over the peer's."""
        pairs = zip(self.rounds[0], self.rounds[peer], strict=True)
        return statistics.quantiles(theirs / ours for ours, theirs in pairs)

    def text(self) -> str:
        cells = [f"{statistics.median(each):.4g}" for each in self.rounds]
        for low, ratio, high in map(self.ratios, range(1, len(self.rounds))):
            cells.append(
                f"{ratio:.2f} ({low:.2f} to {high:.2f}){', a tie' if abs(ratio - 1) < TIE else ''}"
            )
        return table_row(self.label, *cells)


def table_row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def heading(*titles: str) -> None:
    print(f"\n{table_row(*titles)}\n{'|---' * len(titles)}|", flush=True)


def target(text: str, figure: float, met: bool) -> bool:
    print(f"- {text}: {figure:.2f}, {'met' if met else 'MISSED'}", flush=True)
    return met
