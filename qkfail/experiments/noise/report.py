"""The report of a noise study: its figures and findings, handed to the template."""

from pathlib import Path

from qkfail.experiments import pictures
from qkfail.experiments.advice import diagnostics_of
from qkfail.experiments.noise.figures import headline_figure, sweep_figure
from qkfail.experiments.noise.findings import findings, sweep_finding
from qkfail.experiments.noise.plan import Plan
from qkfail.experiments.noise.protocol import Outcome
from qkfail.experiments.page import render_page
from qkfail.experiments.scoring import scaled_points
from qkfail.experiments.style import figure_style, svg_address
from qkfail.kernels import QuantumKernel


def render_report(outcome: Outcome, file: Path) -> str:
    plan = outcome.plan
    with figure_style(outline_text=plan.data.built_in):
        figures = {sweep.name: svg_address(sweep_figure(outcome, sweep)) for sweep in plan.sweeps}
        figures["test-accuracy"] = svg_address(headline_figure(outcome))
        figures["data"] = svg_address(pictures.data_figure(plan.data))
        figures["splits"] = svg_address(pictures.splits_figure(plan.data, plan.splits))
    return render_page(
        "noise.html",
        outcome,
        file,
        "A quantum kernel under noise",
        kernel=Path(plan.base.measurement.kernel).name,
        emulated=any(measurement.device_name for measurement in plan.measurements),
        findings=findings(outcome),
        sweep_findings={sweep.name: sweep_finding(outcome, sweep) for sweep in plan.sweeps},
        figures=figures,
        diagnostics=_diagnostics(plan),
    )


def _diagnostics(plan: Plan) -> list[str]:
    base, seed = plan.base.measurement, plan.study.seed
    kernel = QuantumKernel(base.make_embedding(seed), base.make_backend(seed))
    return diagnostics_of(kernel, scaled_points(plan.data, plan.splits[0], angles=True).X)
