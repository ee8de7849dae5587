"""The jobs that would supply what is missing, and their price."""

import time
from dataclasses import dataclass

import numpy as np

from qkfail.backends.compilation import Compiled
from qkfail.backends.device import Device
from qkfail.backends.ibm.demand import Demand
from qkfail.backends.ibm.ledger import Ledger
from qkfail.backends.jobs import JobSize, price_of, split
from qkfail.backends.packing import pack
from qkfail.backends.protocol import Price
from qkfail.errors import ServiceError

_MEMORY_HOURS = 24  # a device is calibrated about daily
_MAX_SLOWDOWN = 16


@dataclass(frozen=True, eq=False)
class Quote:
    demand: Demand
    missing: np.ndarray
    patches: tuple[Compiled, ...]
    sizes: list[JobSize]
    prices: list[Price]  # for each job


def quote_for(
    demand: Demand,
    missing: np.ndarray,
    ledger: Ledger,
    device: Device,
    shots: int,
    randomizations: int,
    copies: int | None,
) -> Quote:
    """Lately dead patches are avoided. After a time-out, jobs are smaller and allowed longer."""
    since = time.time() - _MEMORY_HOURS * 3600
    recent = [r for r in ledger.records(demand.setting) if (r.finished_at or 0) > since]
    avoid: set[int] = set()
    for record in (record for record in recent if record.state == "done"):
        if (dead := ledger.arrays(record.tag, "verdict")["dead"]).any():
            avoid.update(ledger.arrays(record.tag, "plan")["qubits"][dead].ravel().tolist())
    patches = pack(device, demand.pairs.circuit, frozenset(avoid))[:copies]
    if not patches:
        raise ServiceError(
            f"no patch of {device.name} kept a signal from this circuit, so nothing more is sent "
            "today: use a shallower or narrower circuit, or another device"
        )
    rounds = {record.batch_id or record.tag for record in recent if record.state == "timed out"}
    slowdown = min(2 ** len(rounds), _MAX_SLOWDOWN)
    sizes = split(len(missing), demand.pairs.rows, patches, shots, shrink=slowdown)
    prices = [price_of(size, device, patches, randomizations, slowdown) for size in sizes]
    return Quote(demand, missing, patches, sizes, prices)
