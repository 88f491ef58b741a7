"""Figures of a program that XLA has compiled and dumped."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

COLLECTIVE = re.compile(r"all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute")
INSTRUCTION = re.compile(r"^\s+(?:ROOT )?\S+ = (.+?) ([a-z][\w-]*)\((.*)$", re.MULTILINE)


def bytes_of(types: str) -> int:
    arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", types)
    sizes = [(int(bits or 8), map(int, re.findall(r"\d+", shape))) for bits, shape in arrays]
    return sum(bits * math.prod(shape) for bits, shape in sizes) // 8


@dataclass(frozen=True)
class Program:
    file: Path  # ...after_optimizations.txt

    def temporary_bytes(self) -> int:
        text = self.file.with_name(f"{self.file.stem}-buffer-assignment.txt").read_text()
        return sum(map(int, re.findall(r"size (\d+),.* preallocated-temp", text)))

    def collective_bytes(self) -> int:
        """Of the collectives' results on one device, in one run."""
        text = self.file.read_text()
        found = re.findall(r"^(ENTRY )?%(\S+) .*?{\n(.*?)^}", text, re.MULTILINE | re.DOTALL)
        bodies = {"ENTRY" if entry else name: body for entry, name, body in found}

        def total(name: str) -> int:
            count = 0
            for types, operation, rest in INSTRUCTION.findall(bodies[name]):
                if COLLECTIVE.fullmatch(operation):
                    count += bytes_of(types)
                elif inner := re.search(r"(?:body|to_apply)=%([\w.-]+)", rest):
                    each = total(inner[1]) if operation in ("while", "call") else 0
                    trips = re.search(r'"known_trip_count":{"n":"(\d+)"', rest)
                    if each and operation == "while" and not trips:
                        raise SystemExit(f"{self.file}: a loop of unknown length has collectives")
                    count += each * (int(trips[1]) if trips else 1)
            return count

        return total("ENTRY")


def programs_in(folder: Path) -> list[Program]:
    return [Program(file) for file in sorted(folder.glob("*after_optimizations.txt"))]
