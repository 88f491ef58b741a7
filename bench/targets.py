"""The figures that hone aims at, each against the peer that comes closest."""

import statistics
from collections.abc import Iterator

from results import Result, table_head, table_row

SHARE_OF_PEAK = {"fp32": 0.8, "bf16": 0.75}
# These meet their target either by their share of the peak or by their speed.
DENSE = ("lora", "full", "1b-lora", "1b-full")
# In the order that they run: the quick ones first.
SPEEDUPS = {"start": 10} | {f"decode-{batch}": 1.2 for batch in (1, 8, 32)}
SPEEDUPS |= {"grpo": 6, "gsm8k": 3.5} | dict.fromkeys(DENSE, 2.5) | {"long": 2.5, "experts": 2.5}
SPEEDUPS |= {"qwen3-moe": 2.5, "qwen3.5": 2.5, "xla": 1.1, "xla-tp": 1.1}
SPEEDUPS |= {"serve-32": 1.3, "serve-json": 0.9, "tools": 8, "ppo": 3}
INT8_SPEEDUPS = {"hone, in bf16": 1.5, "hone, in fp32": 2.2}
INT8_OVER_PEERS = 4.0
BF16_SPEEDUPS = {"grpo": 10}
MEMORY = {"lora": 1 / 2, "experts": 1 / 2, "tools": 1 / 3}

HEAD = table_head(("work", "measure", "against", "target", "result", "met"), texts=3)


def rows(label: str, work: str, precision: str, results: list[Result]) -> Iterator[str]:
    def row(measure: str, peer: str, target: str, result: str, is_met: bool) -> str:
        return table_row([label, measure, peer, target, result, "yes" if is_met else "no"])

    if precision == "int8" and work in ("lora", "1b-lora"):
        for it in results:
            least = INT8_SPEEDUPS.get(it.peer, INT8_OVER_PEERS)
            yield row("speed", it.peer, f"{least}", f"{it.speedup():.2f}", it.speedup() >= least)
    if work not in SPEEDUPS or precision == "int8":
        return
    shares = [it.shares_of_peak[0] for it in results if it.shares_of_peak]
    if work in DENSE and shares:
        share, least = statistics.median(shares), SHARE_OF_PEAK[precision]
        yield row("FLOP/s", "the peak", f"{least:.0%}", f"{share:.0%}", share >= least)
    fastest = min(results, key=Result.speedup)
    speedup = fastest.speedup()
    least = (SPEEDUPS | (BF16_SPEEDUPS if precision == "bf16" else {}))[work]
    yield row("speed", fastest.peer, f"{least}", f"{speedup:.2f}", speedup >= least)
    if work in MEMORY:
        ratio, peer = max((it.memory_ratio() or 0, it.peer) for it in results)
        yield row("memory", peer, f"{MEMORY[work]:.2f}", f"{ratio:.2f}", ratio <= MEMORY[work])
