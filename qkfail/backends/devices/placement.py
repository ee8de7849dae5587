"""Where on a device a circuit can sit, and how much error it would meet there."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

import numpy as np
import rustworkx as rx

from qkfail.backends.devices.device import DEAD, Device
from qkfail.backends.mitigation.readout import MIN_CONTRAST
from qkfail.circuits.gates import Gate
from qkfail.errors import InputError

Shape = tuple[tuple[int, int], ...]  # couplers between qubits 0 to width - 1
_MAX_PLACEMENTS = 20_000
_SEARCH_STEPS = 10**6


class Chip:
    """The working qubits and couplers of a device. A cost is -log of the chance of no error."""

    def __init__(self, device: Device) -> None:
        self.name = device.name
        pulse, link = np.zeros(device.width), np.full((device.width,) * 2, np.inf)
        self.touching = np.eye(device.width, dtype=np.float32)  # through dead couplers too
        for (_, qubits), (error, _) in device.gates.items():
            cost = -np.log1p(-error) if error < DEAD else np.inf
            if len(qubits) == 1:
                pulse[qubits] = max(pulse[qubits], cost)
            elif len(qubits) == 2:
                link[qubits] = link[qubits[::-1]] = min(link[qubits], cost)
                self.touching[qubits] = self.touching[qubits[::-1]] = 1
        contrast = 1 - device.readout.sum(axis=1)
        self.working = np.flatnonzero(np.isfinite(pulse) & (contrast >= MIN_CONTRAST))
        self.pulse, self.link = pulse[self.working], link[np.ix_(self.working, self.working)]
        self.readout = -np.log1p(-device.readout[self.working].mean(axis=1))
        self.graph = graph_of(
            len(self.working), np.argwhere(np.triu(np.isfinite(self.link))).tolist()
        )

    def placements(self, width: int, shape: Shape) -> np.ndarray:
        """(placements, width): positions in `working` at which the shape's couplers all work."""
        if width > len(self.working):
            return np.empty((0, width), dtype=int)
        found = rx.vf2_mapping(
            self.graph,
            graph_of(width, shape),
            subgraph=True,
            induced=False,
            id_order=False,
            call_limit=_SEARCH_STEPS,
        )
        places = [sorted(m.keys(), key=m.__getitem__) for m in islice(found, _MAX_PLACEMENTS)]
        return np.array(places, dtype=int).reshape(-1, width)

    def costs(self, placements: np.ndarray, half: Iterable[Gate]) -> np.ndarray:
        """The cost of running `half` and its inverse, and reading out, at each placement."""
        total = self.readout[placements].sum(axis=1)
        for qubits, count in Counter(gate.qubits for gate in half if gate.name != "rz").items():
            table = self.pulse if len(qubits) == 1 else self.link
            total += 2 * count * table[tuple(placements[:, qubit] for qubit in qubits)]
        return total

    def grown_patch(self, width: int) -> tuple[np.ndarray, Shape]:
        """A connected patch of any shape, grown along the cheapest couplers from each qubit."""
        parts = [sorted(part) for part in rx.connected_components(self.graph)]
        if width > (largest := max(map(len, parts), default=0)):
            raise InputError(
                f"the circuit needs {width} qubits, but {self.name} has only {largest} that work "
                "and are connected"
            )
        steps = self.link + self.readout / 10  # a coupler is used about ten times, a readout once
        starts = [start for part in parts if len(part) >= width for start in part]
        patch = min((self._grow(start, width, steps) for start in starts), key=lambda p: p[0])[1]
        couplers = np.argwhere(np.triu(np.isfinite(self.link[np.ix_(patch, patch)])))
        return np.array([patch]), tuple((a, b) for a, b in couplers.tolist())

    def _grow(self, start: int, width: int, steps: np.ndarray) -> tuple[float, list[int]]:
        patch, cost, reach = [start], self.readout[start] / 10, steps[start].copy()
        while len(patch) < width:
            reach[patch] = np.inf
            patch.append(int(reach.argmin()))
            cost += reach.min()
            np.minimum(reach, steps[patch[-1]], out=reach)
        return cost, patch


chip_of = lru_cache(maxsize=8)(Chip)


def is_connected(width: int, shape: Shape) -> bool:
    return rx.is_connected(graph_of(width, shape))


def graph_of(width: int, couplers: Iterable[Iterable[int]]) -> rx.PyGraph:
    graph: rx.PyGraph = rx.PyGraph()
    graph.add_nodes_from(range(width))
    graph.add_edges_from_no_data([(a, b) for a, b in couplers])
    return graph
