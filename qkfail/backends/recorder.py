"""A backend that only notes what it is asked, so that a computation can be priced."""

from collections.abc import Sequence

import numpy as np

from qkfail.backends.protocol import Price, Request, Result


class Recorder:
    is_exact = False
    identity = "recorder"

    def __init__(self) -> None:
        self.requests: list[Request] = []

    def price(self, requests: Sequence[Request]) -> Price:
        return Price()

    def run(self, requests: Sequence[Request]) -> list[Result]:
        self.requests += requests
        return [Result.exact(np.zeros(request.shape)) for request in requests]
