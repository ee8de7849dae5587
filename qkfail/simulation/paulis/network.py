"""States and effects as networks, which noisy blocks evolve while their bonds are truncated.

Each tensor is kept an isometry from the bond above it to all that is below, and that bond keeps
its singular values. A block then needs only its two tensors, on a ring as on a line (Hastings's
form of time evolution). Noise bends the isometries a little, so a distance is a close estimate.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qkfail.errors import TooLargeError
from qkfail.simulation.paulis.layout import Layout

_FURTHEST = 0.1  # the distance from full bonds at which a circuit counts as too entangled
_MOST_SIDE = 2048  # of a matrix to decompose
_TINY = 1e-300


@dataclass(frozen=True)
class Accuracy:
    """A bond drops the singular values below `cut`, and any beyond `most_bond` of them."""

    cut: float
    most_bond: int


@dataclass(frozen=True, eq=False)
class Network:
    """An operator for each of some rows, in the orthonormal Pauli basis.

    Each row is truncated by its own singular values and padded with zeros, so no batch matters.
    """

    layout: Layout
    tensors: list[np.ndarray]  # (rows, bond above, Pauli, bit that is read, *bonds to children)
    spectra: list[np.ndarray]  # (rows, bond above): its singular values, whose squares sum to 1
    norm: np.ndarray  # of each row
    distance: np.ndarray  # from the untruncated operator, over `norm`

    def __len__(self) -> int:
        return len(self.norm)

    @classmethod
    def product(cls, layout: Layout, factors: np.ndarray) -> "Network":
        """From (rows, qubits, Pauli, bit)."""
        rows, width = factors.shape[:2]
        tensors = [
            factors[:, qubit].reshape(rows, 1, 4, -1, *[1] * len(children))
            for qubit, children in enumerate(layout.children)
        ]
        norm = np.linalg.norm(factors, axis=(2, 3)).prod(axis=1)
        return cls(layout, tensors, [np.ones((rows, 1))] * width, norm, np.zeros(rows))

    @property
    def bond(self) -> int:
        return max(spectrum.shape[1] for spectrum in self.spectra)

    @cached_property
    def row_size(self) -> int:
        """The numbers that one row takes."""
        return sum(tensor[0].size for tensor in self.tensors)

    def part(self, rows: slice | np.ndarray, cut: float = 0.0) -> "Network":
        """Some rows, without the padding that they do not need or the values below `cut`."""
        spectra, tensors, lost = [], [], self.distance[rows] ** 2
        for spectrum in self.spectra:
            kept = spectrum[rows] * (spectrum[rows] > cut)
            if cut:
                lost = lost + np.square(spectrum[rows] - kept).sum(axis=1)
            spectra.append(kept[:, : max(np.count_nonzero(kept.any(axis=0)), 1)])
        for tensor, kept, children in zip(self.tensors, spectra, self.layout.children, strict=True):
            below = (slice(spectra[child].shape[1]) for child in children)
            own = tensor[rows, : kept.shape[1], :, :, *below]
            tensors.append(own * (kept > 0).reshape(*kept.shape, *[1] * (own.ndim - 2)))
        return Network(self.layout, tensors, spectra, self.norm[rows], np.sqrt(lost))

    def scored(self, one: complex) -> "Network":
        """Sum over the open bits, with a factor for each that is 1. The norm is then unknown."""
        tensors = [tensor[:, :, :, :1] + one * tensor[:, :, :, 1:] for tensor in self.tensors]
        return replace(self, tensors=tensors, norm=np.ones(len(self)))


def evolved(
    layout: Layout,
    factors: np.ndarray,
    blocks: Iterable[tuple[tuple[int, ...], np.ndarray]],
    count: int,
    accuracy: Accuracy,
) -> Network:
    """Apply `blocks` of `count` rows to the product of `factors[qubit, Pauli, bit]`."""
    sizes = np.linalg.norm(factors, axis=(1, 2)) + _TINY
    start = Network.product(layout, (factors / sizes[:, None, None])[None])
    tensors, spectra = list(start.tensors), list(start.spectra)
    scales, (lost, crowded_out) = np.tile(sizes, (count, 1)), np.zeros((2, count))
    for qubits, matrix in blocks:
        if len(qubits) == 1:  # no other block meets this qubit
            turned = matrix @ tensors[qubits[0]][:, 0]
            size = np.linalg.norm(turned, axis=(1, 2)) + _TINY
            tensors[qubits[0]] = (turned / size[:, None, None])[:, None]
            scales[:, qubits[0]] *= size
            continue
        upper, lower = qubits
        if lower not in layout.children[upper]:
            upper, lower = lower, upper
            matrix = matrix.reshape(-1, 4, 4, 4, 4).transpose(0, 2, 1, 4, 3).reshape(-1, 16, 16)
        axis = 4 + layout.children[upper].index(lower)
        above = np.moveaxis(tensors[upper], (2, axis), (-2, -1))  # (rows, bond above, ..., 4, bond)
        below = tensors[lower]
        side = min(above[0, ..., 0].size, below[0, 0].size)
        if side > _MOST_SIDE:
            raise _too_entangled(len(tensors), max(below.shape[1:]), "where it branches")
        both = above.reshape(len(above), -1, below.shape[1]) @ below.reshape(*below.shape[:2], -1)
        both = matrix[:, None] @ both.reshape(len(both), -1, 16, below[0, 0, 0].size)
        both = both.reshape(len(both), above.shape[1], -1, below[0, 0].size)
        left, right, spectra[lower], size, dropped = _split(both, spectra[upper], accuracy)
        left = left.reshape(len(left), *above.shape[1:-1], -1)
        tensors[upper] = np.moveaxis(left, (-2, -1), (2, axis))
        tensors[lower] = right.reshape(len(right), -1, *below.shape[2:])
        scales[:, upper] *= size
        lost += dropped
        crowded_out += dropped * (np.count_nonzero(spectra[lower], axis=1) == accuracy.most_bond)
        if crowded_out.max() > _FURTHEST**2:
            raise _too_entangled(len(tensors), accuracy.most_bond, "once it is placed and routed")
    return Network(
        layout,
        [t * scales[:, q].reshape(-1, *[1] * (t.ndim - 1)) for q, t in enumerate(tensors)],
        [np.broadcast_to(spectrum, (count, spectrum.shape[1])) for spectrum in spectra],
        scales.prod(axis=1),
        np.sqrt(lost),
    )


def _split(both: np.ndarray, spectrum: np.ndarray, accuracy: Accuracy) -> tuple[np.ndarray, ...]:
    """Cut (rows, bond above, rest of the upper qubit, lower qubit) between its last two axes.

    Gives both factors, their bond's spectrum, the norm that was divided out, and the share of the
    squared norm that was dropped. A Gram matrix's eigenvectors take a third of the time of an SVD,
    and resolve singular values down to 1e-7.
    """
    weighted = both * spectrum[:, :, None, None]
    both, weighted = (each.reshape(len(each), -1, each.shape[-1]) for each in (both, weighted))
    is_tall = both.shape[1] >= both.shape[2]
    squares, vectors = np.linalg.eigh(weighted.mT @ weighted if is_tall else weighted @ weighted.mT)
    total = np.maximum(squares.sum(axis=1, keepdims=True), _TINY)
    shares = squares[:, ::-1].clip(0) / total
    is_kept = (shares > accuracy.cut**2) & (np.arange(shares.shape[1]) < accuracy.most_bond)
    bond = max(int(is_kept.sum(axis=1).max()), 1)
    kept = np.sqrt(shares * is_kept)[:, :bond]
    vectors = vectors[..., ::-1][..., :bond] * is_kept[:, None, :bond]
    size = np.sqrt(total)
    if not is_tall:
        vectors = weighted.mT @ (vectors / np.where(kept, kept * size, 1)[:, None])
    left = both @ (vectors / size[..., None])
    return left, vectors.mT, kept, size[:, 0], (shares * ~is_kept).sum(axis=1)


def _too_entangled(width: int, bond: int, where: str) -> TooLargeError:
    return TooLargeError(
        f"the circuit is too entangled to emulate on {width} qubits, since it needs a bond above "
        f"{bond} {where}",
        "use fewer layers, or gates between neighbours on a line or a ring that the device has",
    )
