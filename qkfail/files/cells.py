"""A long column of text in little memory."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

BLOCK = 2**14
_GAP = "\0"  # no table holds one


class Cells(Sequence[str]):
    """Each block of cells is one string, since a string for each cell takes five times the room."""

    def __init__(self) -> None:
        self._blocks: list[str] = []
        self._count = 0

    def append_block(self, cells: list[str]) -> None:
        """Every block but the last must have `BLOCK` cells."""
        self._blocks.append(_GAP.join(cells))
        self._count += len(cells)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(block.split(_GAP) for block in self._blocks)

    def __getitem__(self, index: Any) -> Any:
        block, place = divmod(range(self._count)[index], BLOCK)
        return self._blocks[block].split(_GAP)[place]

    def index(self, value: Any, *bounds: Any) -> int:
        return list(self).index(value, *bounds)

    def any_holds(self, mark: str) -> bool:
        return any(mark in block for block in self._blocks)
