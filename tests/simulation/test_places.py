"""The GPU's code path, on arrays that refuse to mix with NumPy's as CuPy's do; and small memory."""

import sys
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from qkfail import HE2, IQP, InputError, QuantumKernel, TooLargeError, alignment_gradient
from qkfail.backends import Emulator, Shots, Statevector
from qkfail.kernels import AllPairs, BitFlips, shift
from qkfail.simulation import arrays

X = np.random.default_rng(0).uniform(0, np.pi, (40, 3))


class Remote(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, out=(), **options):
        if any(type(each) is np.ndarray and each.ndim for each in (*inputs, *out)):
            raise TypeError(f"{ufunc.__name__} mixes a host array with a device array")
        options |= {"out": tuple(map(np.asarray, out))} if out else {}
        result = getattr(ufunc, method)(*map(np.asarray, inputs), **options)
        return out[0] if out else np.asarray(result).view(Remote)

    def __array_function__(self, function, types, arguments, options):
        result = super().__array_function__(function, types, arguments, options)
        return result.view(Remote) if isinstance(result, np.ndarray) else result


@pytest.fixture
def pretend_gpu(monkeypatch):
    def remote(function):
        return lambda *arguments: function(*arguments).view(Remote)

    names = "asarray", "empty", "zeros", "ascontiguousarray"
    xp = SimpleNamespace(**{name: remote(getattr(np, name)) for name in names})
    place = replace(arrays.CPU, xp=xp, block_qubits=6, strip_rows=16, overlap_rows=(16, 16))
    monkeypatch.setattr(arrays, "_gpu", lambda: place)


@pytest.mark.parametrize("embedding", [HE2(3, 2), HE2(12, 2), IQP(8, 2), "ring"], ids=repr)
def test_the_gpu_path_gives_the_cpus_numbers(pretend_gpu, repository, embedding):
    embedding = repository / "circuits/ring.qasm" if embedding == "ring" else embedding
    cpu, gpu = (QuantumKernel(embedding, Statevector(gpu=flag)) for flag in (False, True))
    assert type(gpu(X)) is np.ndarray
    np.testing.assert_allclose(gpu(X), cpu(X), atol=1e-12)
    np.testing.assert_allclose(gpu(X[:5], X), cpu(X[:5], X), atol=1e-12)
    a, b = (
        alignment_gradient(k, X, X[:, 0] > 1, "adjoint", parameter="bandwidth") for k in (cpu, gpu)
    )
    assert a == pytest.approx(b, abs=1e-12)


def test_the_emulators_gpu_path(pretend_gpu):
    cpu, gpu = (
        QuantumKernel(HE2(3, 2), Emulator("fez", None, gpu=flag))(X + shift)
        for flag, shift in ((False, 0), (True, 1e-15))
    )
    np.testing.assert_allclose(gpu, cpu, atol=1e-10)


def test_asking_for_a_gpu_without_one_is_an_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    arrays._gpu.cache_clear()
    for backend in Statevector(gpu=True), Emulator("fez", gpu=True):
        with pytest.raises(InputError, match="needs CuPy"):
            QuantumKernel(HE2(3, 1), backend)(X)


def test_states_beyond_the_memory_limit_go_in_blocks():
    points, limit = np.tile(X, (6, 1)) + np.arange(240)[:, None] / 100, 100e6
    free, tight = (QuantumKernel(HE2(15, 2), Statevector(memory_limit=m)) for m in (None, limit))
    tracemalloc.start()
    gram, rows = tight(points), tight(points[:70], points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < limit < 16 * 2**15 * len(points)
    np.testing.assert_allclose(gram, free(points), atol=1e-12)
    np.testing.assert_allclose(rows, gram[:70], atol=1e-12)
    np.testing.assert_array_equal(gram, gram.T)
    with pytest.raises(TooLargeError):
        QuantumKernel(HE2(15, 2), Statevector(memory_limit=1e6))(points)


@pytest.fixture
def room_for_seven(monkeypatch):
    def tighten():
        monkeypatch.setattr(arrays.Place, "room", lambda self, count, *_: min(count, 7))

    return tighten


@pytest.mark.parametrize(
    "backend",
    [
        Statevector(),
        Shots(100, seed=0),
        Emulator("fez", 100, seed=0),
        Emulator("fez", 100, 0, "m3"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("scheme", [AllPairs(repair=None), BitFlips()], ids=repr)
def test_blocks_give_the_same_entries(room_for_seven, backend, scheme):
    def entries():
        kernel = QuantumKernel(HE2(3, 2), backend, scheme)
        return np.concatenate([kernel(X[:16]), kernel(X[16:25], X[:16])])

    expected = entries()
    room_for_seven()
    np.testing.assert_allclose(entries(), expected, atol=1e-10)


def test_blocks_give_the_same_pairs_and_gradient(room_for_seven):
    kernel = QuantumKernel(HE2(4, 2))
    (both,) = kernel.requests(X[:20], X[20:])
    expected = kernel(X[:20], X[20:]).diagonal(), alignment_gradient(kernel, X, X[:, 0] > 1)
    room_for_seven()
    np.testing.assert_allclose(Statevector().run([replace(both, paired=True)])[0].mean, expected[0])
    gradient = alignment_gradient(kernel, X, X[:, 0] > 1, "adjoint")
    np.testing.assert_allclose(gradient, expected[1], atol=1e-12)


def test_a_gradient_stays_within_the_memory_limit():
    points, limit = np.random.default_rng(1).uniform(0, 1, (400, 3)), 150e6
    free, tight = (QuantumKernel(HE2(14, 2), Statevector(memory_limit=m)) for m in (None, limit))
    tracemalloc.start()
    gradient = alignment_gradient(tight, points, points[:, 0] > 0.5, "adjoint")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < limit < 2 * 16 * 2**14 * len(points)
    expected = alignment_gradient(free, points, points[:, 0] > 0.5, "adjoint")
    np.testing.assert_allclose(gradient, expected, atol=1e-12)


def test_shifted_matrices_in_several_batches_give_the_adjoint_gradient(monkeypatch):
    monkeypatch.setattr(shift, "_ENTRIES_AT_ONCE", 5 * len(X) ** 2)
    kernel, y = QuantumKernel(HE2(3, 3)), X[:, 0] > 1
    expected = alignment_gradient(kernel, X, y, "adjoint")
    np.testing.assert_allclose(alignment_gradient(kernel, X, y), expected, atol=1e-12)
