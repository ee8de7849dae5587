"""The frame of every report: one HTML file with no scripts and nothing to fetch."""

import platform
from importlib import metadata
from math import isnan
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from qkfail.experiments.notation import percent, power_of_ten

_LIBRARIES = ("qkfail", "qiskit", "numpy", "scipy", "scikit-learn")


def render_page(template: str, **values: Any) -> str:
    """Fill a template that extends page.html. Every value is escaped."""
    environment = Environment(
        loader=PackageLoader("qkfail.experiments"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters |= {
        "percent": percent,
        "power": power_of_ten,
        "score": lambda value: "n/a" if isnan(value) else f"{value:.3f}",
        "count": lambda value: f"{int(value):,}",
    }
    versions = {name: metadata.version(name) for name in _LIBRARIES}
    versions["Python"] = platform.python_version()
    return environment.get_template(template).render(versions=versions, **values)
