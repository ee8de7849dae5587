"""The frame of every report: one HTML file with no scripts and nothing to fetch."""

import platform
from importlib import metadata
from math import isnan
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from qkfail.experiments.notation import percent, power_of_ten

_LIBRARIES = ("qkfail", "qiskit", "numpy", "scipy", "scikit-learn")


def render_page(template: str, outcome: Any, file: Path, title: str, **values: Any) -> str:
    """Fill a template that extends page.html, and escape every value.

    `title` serves where the study's `file` gives none.
    """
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
    plan = outcome.plan
    return environment.get_template(template).render(
        title=plan.study.title or f"{title}: {plan.data.name}",
        study_name=file.stem,
        outcome=outcome,
        plan=plan,
        study=plan.study,
        data=plan.data,
        splits=plan.splits,
        versions=versions,
        **values,
    )
