"""Parses split expressions such as `train[:10%]+test`, with the arithmetic of TFDS."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_TERM = re.compile(r"(?P<name>[\w-]+)(?:\[(?P<slice>[^\[\]]+)\])?")
_BOUND = re.compile(r"(?:(?P<value>-?[\d_.]{1,100})(?P<unit>%|shard)?)?")
_EXAMPLES = "write it like 'train[:100]', 'train[10%:20%]', 'train[2shard]' or 'train+test'"


@dataclass(frozen=True)
class Term:
    """One split, or a slice of it. `unit` is "%", "shard", or empty for records."""

    name: str
    start: float | None = None
    stop: float | None = None
    unit: str = ""

    @property
    def is_whole(self) -> bool:
        return self.start is None and self.stop is None

    def records(self, shard_lengths: Sequence[int]) -> range:
        """The numbers of the chosen records in the split. Reversed bounds choose none."""
        total = sum(shard_lengths)

        def record(bound: float) -> int:
            if self.unit == "shard":
                return sum(shard_lengths[: int(bound)])
            # The floating-point product and the rounding of halves to even are both TFDS's.
            number = round(bound * total / 100.0) if self.unit == "%" else int(bound)
            if abs(number) > total:
                raise ValueError(f"{number:,} is past the {total:,} records of {self.name!r}")
            return number + total if number < 0 else number

        stop = self.stop
        if self.unit == "shard" and stop is not None and stop <= 0:
            stop += len(shard_lengths)  # TFDS counts a stop of 0 from the end too.
        return range(record(self.start or 0), total if stop is None else record(stop))


def parse_expression(expression: str, names: Sequence[str]) -> list[Term]:
    """The terms of an expression over the splits in `names`, or a `ValueError` with the reason."""
    if expression in names:
        return [Term(expression)]
    terms: list[Term] = []
    for text in expression.split("+"):
        term = _parse_term(text.strip())
        if term.name == "all":
            if not term.is_whole:
                raise ValueError("'all' takes no slice; slice each split and join them with +")
            terms += map(Term, names)
        elif term.name in names:
            terms.append(term)
        else:
            raise ValueError(f"there is no split {term.name!r}, only {', '.join(map(repr, names))}")
    return terms


def _parse_term(text: str) -> Term:
    malformed = ValueError(f"{text!r} is not a split or a slice of one; {_EXAMPLES}")
    if not (term := _TERM.fullmatch(text)):
        raise malformed
    if term["slice"] is None:
        return Term(term["name"])
    parts = term["slice"].split(":")
    bounds = [bound for part in parts if (bound := _BOUND.fullmatch(part))]
    if len(bounds) != len(parts) or len(parts) > 2 or not any(parts):
        raise malformed
    unit = bounds[0]["unit"] or bounds[-1]["unit"] or ""  # One unit governs both bounds.
    number = float if unit == "%" else int
    try:
        start, stop = (number(x["value"]) if x["value"] else None for x in (bounds[0], bounds[-1]))
    except ValueError:
        raise malformed from None
    if len(bounds) == 1:
        if unit != "shard" or start is None:
            raise malformed
        stop = start + 1
    if unit == "%" and max(abs(start or 0), abs(stop or 0)) > 100:
        raise ValueError(f"in {text!r}, a percentage must lie between -100 and 100")
    return Term(term["name"], start, stop, unit)
