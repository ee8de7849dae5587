"""The GPU's code path, on arrays that refuse to mix with NumPy's as CuPy's do; and small memory."""

import sys
import tracemalloc
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.mixins import NDArrayOperatorsMixin

from qkfail import HE2, IQP, InputError, QuantumKernel, TooLargeError, alignment_gradient
from qkfail.backends import Emulator, Shots, Statevector
from qkfail.kernels import AllPairs, BitFlips, Projected, gradients
from qkfail.simulation import arrays, vectors
from qkfail.simulation.states import simulate

X = np.random.default_rng(0).uniform(0, np.pi, (40, 3))
MANY = np.random.default_rng(1).uniform(0, np.pi, (100, 3))


def inside(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a host array is mixed with device arrays")
    if isinstance(value, tuple | list):
        return type(value)(map(inside, value))
    return value.array if isinstance(value, Remote) else value


def remote(value):
    return Remote(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def remotely(function, *arguments, **options):
    result = function(*inside(arguments), **{name: inside(each) for name, each in options.items()})
    return options["out"][0] if "out" in options else remote(result)


class Remote(NDArrayOperatorsMixin):
    def __init__(self, array):
        self.array = array

    def __array__(self, *_, **__):
        raise TypeError("a device array is copied to the host unasked")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return remotely(getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function, types, arguments, options):
        return remotely(function, *arguments, **options)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.array, name)
        return partial(remotely, found) if callable(found) else remote(found)

    def __bool__(self):
        return bool(self.array)

    def __len__(self):
        return len(self.array)

    def __getitem__(self, index):
        return remote(self.array[inside(index)])

    def __setitem__(self, index, value):
        self.array[inside(index)] = inside(value)


@pytest.fixture
def pretend_gpu(monkeypatch):
    """The GPU's own sizes of work, but for tiles of overlaps that a test can exceed."""
    names = "empty", "zeros", "ascontiguousarray"
    cupy = SimpleNamespace(
        **{name: partial(remotely, getattr(np, name)) for name in names},
        asarray=lambda array: array if isinstance(array, Remote) else Remote(np.array(array)),
        asnumpy=inside,
        cuda=SimpleNamespace(runtime=SimpleNamespace(memGetInfo=lambda: (8 * 10**9, 0))),
        get_default_memory_pool=lambda: SimpleNamespace(free_bytes=int),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    place = replace(arrays._gpu.__wrapped__(), strip_rows=16, overlap_rows=(30, 30))
    monkeypatch.setattr(arrays, "_gpu", lambda: place)


@pytest.mark.parametrize(
    "embedding", [HE2(2, 2), HE2(3, 2), HE2(12, 2), IQP(8, 2), "ring"], ids=repr
)
def test_the_gpu_path_gives_the_cpus_numbers(pretend_gpu, repository, embedding):
    embedding = repository / "circuits/ring.qasm" if embedding == "ring" else embedding
    cpu, gpu = (QuantumKernel(embedding, Statevector(gpu=flag)) for flag in (False, True))
    assert type(gpu(X)) is np.ndarray
    for points in (MANY,), (MANY[1:], MANY), (X[:5], X):
        np.testing.assert_allclose(gpu(*points), cpu(*points), atol=1e-12)
    a, b = (
        alignment_gradient(k, X, X[:, 0] > 1, "adjoint", parameter="bandwidth") for k in (cpu, gpu)
    )
    assert a == pytest.approx(b, abs=1e-12)


@pytest.mark.parametrize("scheme", [None, BitFlips(), Projected()], ids=repr)
@pytest.mark.parametrize("backend", [Statevector, partial(Emulator, "fez", None)])
def test_the_gpu_path_of_other_outcomes_and_of_noise(pretend_gpu, backend, scheme):
    cpu, gpu = (
        QuantumKernel(HE2(3, 2), backend(gpu=flag), scheme)(X[:12]) for flag in (False, True)
    )
    np.testing.assert_allclose(gpu, cpu, atol=1e-10)


def test_asking_for_a_gpu_without_one_is_an_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    arrays._gpu.cache_clear()
    for backend in Statevector(gpu=True), Emulator("fez", gpu=True):
        with pytest.raises(InputError, match="needs CuPy"):
            QuantumKernel(HE2(3, 1), backend)(X)


def with_peak(job):
    """The job's result, and the most bytes that it held."""
    tracemalloc.start()
    try:
        return job(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def small_tiles(monkeypatch):
    """With less working space, a few megabytes of states are enough to outgrow a limit."""
    place = replace(
        arrays.CPU,
        tile_amplitudes=(2**14, 2**15),
        wide_amplitudes=2**14,
        overlap_rows=(46, 60),
        chunk_amplitudes=256,
    )
    monkeypatch.setattr(arrays, "CPU", place)


def test_states_beyond_the_memory_limit_go_in_blocks(small_tiles):
    points, limit = np.tile(X, (4, 1)) + np.arange(160)[:, None] / 100, 9e6
    free, tight = (QuantumKernel(HE2(12, 2), Statevector(memory_limit=m)) for m in (None, limit))
    expected = free(points)
    (gram, rows), peak = with_peak(lambda: (tight(points), tight(points[:70], points)))
    assert peak < limit < 16 * 2**12 * len(points)
    np.testing.assert_allclose(gram, expected, atol=1e-12)
    np.testing.assert_allclose(rows, gram[:70], atol=1e-12)
    np.testing.assert_array_equal(gram, gram.T)
    with pytest.raises(TooLargeError):
        QuantumKernel(HE2(15, 2), Statevector(memory_limit=1e6))(points)


def test_a_gradient_stays_within_the_memory_limit(small_tiles):
    points, limit = np.random.default_rng(1).uniform(0, 1, (200, 3)), 12e6
    free, tight = (QuantumKernel(HE2(11, 2), Statevector(memory_limit=m)) for m in (None, limit))
    y = points[:, 0] > 0.5
    expected = alignment_gradient(free, points, y, "adjoint")
    gradient, peak = with_peak(lambda: alignment_gradient(tight, points, y, "adjoint"))
    assert peak < limit < 2 * 16 * 2**11 * len(points)
    np.testing.assert_allclose(gradient, expected, atol=1e-12)


def test_small_blocks_need_only_their_own_working_space():
    points = np.random.default_rng(1).uniform(0, 1, (1200, 3))
    gram, peak = with_peak(
        lambda: QuantumKernel(HE2(10, 2), Statevector(memory_limit=80e6))(points)
    )
    assert peak < 80e6
    np.testing.assert_allclose(gram[:9], QuantumKernel(HE2(10, 2))(points[:9], points), atol=1e-12)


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
        pytest.param(Emulator("fez", 100, 0, "m3"), marks=pytest.mark.m3),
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
    shifted = alignment_gradient(kernel, X, X[:, 0] > 1, "parameter-shift")
    expected = kernel(X[:20], X[20:]).diagonal(), shifted
    room_for_seven()
    np.testing.assert_allclose(Statevector().run([replace(both, paired=True)])[0].mean, expected[0])
    gradient = alignment_gradient(kernel, X, X[:, 0] > 1, "adjoint")
    np.testing.assert_allclose(gradient, expected[1], atol=1e-12)


def test_shifted_matrices_in_several_batches_give_the_adjoint_gradient(monkeypatch):
    monkeypatch.setattr(gradients, "_ENTRIES_AT_ONCE", 5 * len(X) ** 2)
    kernel, y = QuantumKernel(HE2(3, 3)), X[:, 0] > 1
    expected = alignment_gradient(kernel, X, y, "adjoint")
    shifted = alignment_gradient(kernel, X, y, "parameter-shift")
    np.testing.assert_allclose(shifted, expected, atol=1e-12)


def test_a_few_columns_in_blocks_simulate_each_row_about_once(room_for_seven, monkeypatch):
    simulated = []

    def counting(template, values, place):
        simulated.append(len(values))
        return simulate(template, values, place)

    room_for_seven()
    monkeypatch.setattr(vectors, "simulate", counting)
    QuantumKernel(HE2(3, 2), Shots(100, 0), AllPairs(repair=None))(MANY, X[:1])
    assert max(simulated) <= 7 and sum(simulated) < 1.5 * len(MANY)
