"""Kernels, backends and schemes from the words of a command line or a study file."""

from typing import Any

from qkfail.backends import Backend, parse_backend
from qkfail.backends.depolarizing import METHODS as CORRECTIONS
from qkfail.backends.readout import METHODS as READOUTS
from qkfail.checks import one_of, positive_number, whole_number
from qkfail.errors import InputError
from qkfail.kernels import AllPairs, Kernel, QuantumKernel, parse_kernel
from qkfail.kernels.repair import METHODS as REPAIRS


def make_kernel(
    name: str,
    backend: str | None = None,
    *,
    theta_seed: int = 0,
    bandwidth: float | None = None,
    seed: int | None = None,
    readout: str | None = None,
    repair: str | None = None,
    depolarizing: str | None = None,
) -> Kernel:
    """None leaves a choice at its default, and the word "none" switches a step off."""
    kernel = parse_kernel(name, seed=whole_number(theta_seed, "the theta seed", minimum=0))
    if isinstance(kernel, QuantumKernel):
        return kernel.set_params(
            backend=make_backend(backend or "statevector", seed, readout=readout),
            scheme=make_scheme(repair, depolarizing),
            bandwidth=1.0 if bandwidth is None else positive_number(bandwidth, "bandwidth"),
        )
    options = {"backend": backend, "bandwidth": bandwidth, "readout": readout}
    for option, value in (options | {"repair": repair, "depolarizing": depolarizing}).items():
        if value is not None:
            raise InputError(f"{name} is a classical kernel, so it takes no {option}")
    return kernel


def make_backend(name: str, seed: int | None = None, **options: Any) -> Backend:
    """Options that are None stay as the name or the profile has them."""
    given = {option: value for option, value in options.items() if value is not None}
    if "readout" in given:
        given["readout"] = _method(given["readout"], "readout", READOUTS)
    backend = parse_backend(name, seed, **given)
    # Separate commands must agree on a training matrix, so no backend is left without a seed.
    if getattr(backend, "seed", 0) is None:
        backend = parse_backend(name, 0, **given)
    return backend


def make_scheme(repair: str | None = None, depolarizing: str | None = None) -> AllPairs:
    steps = {"repair": (repair, REPAIRS), "depolarizing": (depolarizing, CORRECTIONS)}
    given = {step: choice for step, choice in steps.items() if choice[0] is not None}
    return AllPairs(**{step: _method(word, step, known) for step, (word, known) in given.items()})


def _method(word: Any, step: str, methods: tuple[str | None, ...]) -> str | None:
    one_of(word, step, [method or "none" for method in methods])
    return None if word == "none" else word
