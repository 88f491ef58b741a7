"""What a match between hone and a peer gives, and how it is printed."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

HEADINGS = ["work", "peer", "hone, s", "peer", "ratio"]
HEADINGS += ["hone, of peak", "peer", "hone, GiB", "peer", "ratio"]


def table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table_head(headings: Sequence[str], texts: int) -> str:
    """The first `texts` columns hold words, and the rest numbers."""
    rules = ["---"] * texts + ["---:"] * (len(headings) - texts)
    return f"{table_row(headings)}\n{table_row(rules)}"


@dataclass(frozen=True)
class Result:
    peer: str
    seconds: list[tuple[float, float]]  # Of a step in each turn: hone's, then the peer's.
    peak_bytes: tuple[int, int] | None = None
    shares_of_peak: tuple[float, float] | None = None

    def speedup(self) -> float:
        """Of neighbouring turns, which saw the machine in the same state."""
        return statistics.median(theirs / ours for ours, theirs in self.seconds)

    def memory_ratio(self) -> float | None:
        return self.peak_bytes and self.peak_bytes[0] / self.peak_bytes[1]

    def row(self, work: str) -> str:
        cells = [work, self.peer]
        medians = map(statistics.median, zip(*self.seconds, strict=True))
        cells += [f"{it:#.3g}".rstrip(".") for it in medians]
        cells.append(f"{self.speedup():.2f}")
        cells += [f"{it:.0%}" for it in self.shares_of_peak] if self.shares_of_peak else [""] * 2
        if self.peak_bytes:
            cells += [f"{it / 2**30:.2f}" for it in self.peak_bytes]
            cells.append(f"{self.memory_ratio():.2f}")
        return table_row(cells + [""] * (len(HEADINGS) - len(cells)))


# A work yields its results, and remarks to print below the table.
Findings = Iterator[Result | str]
