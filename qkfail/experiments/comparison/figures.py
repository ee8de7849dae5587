"""The figures of a comparison: its headline, and the paper's figures 5 to 9 and table 1."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle
from math import nan
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from qkfail.experiments.comparison import published
from qkfail.experiments.comparison.outcome import (
    REFERENCES,
    ComparisonOutcome,
    TunedModel,
    families,
    validation_means,
)
from qkfail.experiments.comparison.plan import Contender
from qkfail.experiments.comparison.widths import circuit_rows
from qkfail.experiments.reports import style
from qkfail.experiments.reports.page import GAMMA, power_of_ten
from qkfail.experiments.reports.pictures import Mark, accuracy_figure
from qkfail.experiments.reports.style import BLUE, GREEN, GREY, INK, MARKERS, ORANGE, VERMILION
from qkfail.experiments.studies.data import Split
from qkfail.experiments.studies.scoring import tested_interval
from qkfail.kernels import RBF
from qkfail.learning.alignment.score import target_alignment

_FAMILIES_IN_A_FIGURE = 4
_SMALLEST_DRAWN = 1e-300  # a fidelity of zero has no place on a logarithmic axis
_RESERVED = {"RBF": BLUE, "IQP": GREEN, "HE2, untrained": ORANGE, "HE2, trained": VERMILION}


def all_figures(outcome: ComparisonOutcome) -> Iterator[tuple[str, Figure]]:
    """Each figure that this study has, with its name in the report."""
    plan = outcome.plan
    yield "test-accuracy", _headline_figure(outcome)
    if len({contender.width for contender in plan.contenders} - {None}) > 1 and plan.follows_width:
        yield "widths", _widths_figure(outcome)
    classical = [contender for contender in plan.contenders if not contender.quantum]
    quantum = [contender for contender in plan.contenders if contender.quantum]
    if trained := [contender for contender in classical if contender.trained]:
        yield "figure-5", _history_figure(outcome, trained)
    if trained := [contender for contender in quantum if contender.trained]:
        yield "figure-6", _alignment_figure(outcome, trained)
    if classical:
        yield "figure-7", _classical_figure(outcome, classical)
    grouped = list(families(quantum).items())
    for start in range(0, len(grouped), _FAMILIES_IN_A_FIGURE):
        part = dict(grouped[start : start + _FAMILIES_IN_A_FIGURE])
        name = f"figure-8-{start // _FAMILIES_IN_A_FIGURE + 1}" if start else "figure-8"
        yield name, _quantum_figure(outcome, part)
    yield "figure-9", _curves_figure(outcome)
    if outcome.table_1 and outcome.is_beside_paper:
        yield "table-1", _table_1_figure(outcome)


def model_look(outcome: ComparisonOutcome, model: TunedModel | None) -> dict[str, Any]:
    """The colour and marker of a model, or of the nearest neighbour."""
    if model is None:
        return {"color": GREY, "marker": "x", "linestyle": ":"}
    return _family_look(outcome, model.contender.family)


def _headline_figure(outcome: ComparisonOutcome) -> Figure:
    """Each family's chosen model on the test rows, with a 95% interval."""
    plan, marks = outcome.plan, defaultdict[str, list[Mark]](list)
    for split in plan.splits:
        for model in [*outcome.chosen[split.name], None]:
            interval, colour = outcome.interval(split, model), model_look(outcome, model)["color"]
            name = model.contender.family if model else "Nearest neighbour"
            marks[name].append((outcome.test(split, model).accuracy, interval, colour))
        tests = outcome.references(split, outcome.best(split, quantum=True))
        for name in REFERENCES.values() if outcome.measurements else ():
            if (test := tests.get(name)) is None:
                marks[name].append((nan, (nan, nan), INK))
            else:
                marks[name].append((test.accuracy, tested_interval(plan.data, split, test), INK))
    return accuracy_figure(plan.splits, marks)


def _widths_figure(outcome: ComparisonOutcome) -> Figure:
    """Test accuracy and the median fidelity against the width, on the stricter split."""
    split, figure = outcome.plan.splits[-1], style.new_figure(4.9)
    table = pd.DataFrame(circuit_rows(outcome, split)).dropna(subset="width").sort_values("width")
    has_medians = table.median_entry.notna().any()
    accuracy, *others = panels = figure.subplots(1, 1 + has_medians, sharex=True, squeeze=False)[0]
    keys: dict[str, Artist] = {}
    for family, rows in table.groupby("family"):
        look = _family_look(outcome, str(family))
        (keys[str(family)],) = accuracy.plot(rows.width, rows.accuracy, **look, clip_on=False)
        accuracy.fill_between(
            rows.width, rows.low, rows.high, color=look["color"], alpha=0.15, lw=0
        )
        for panel in others:
            panel.plot(rows.width, rows.median_entry.clip(_SMALLEST_DRAWN), **look, clip_on=False)
            panel.set(yscale="log", ylabel="Median fidelity", title="Concentration")
    if classical := outcome.best(split, quantum=False):
        level, colour = outcome.test(split, classical).accuracy, model_look(outcome, classical)
        line = accuracy.axhline(level, color=colour["color"], linestyle="--", linewidth=1.6)
        keys[classical.contender.kind] = line
    for panel in others:
        panel.set_ylim(top=1)
        panel.yaxis.set_major_formatter(lambda value, _: power_of_ten(value))
    for panel in panels:
        panel.set(xscale="log", xlabel="Qubits")
        panel.set_xticks(ticks := table.width.unique(), [f"{width:.0f}" for width in ticks])
        panel.minorticks_off()
    accuracy.set_title(split.title)
    style.percent_axis(accuracy, "Test accuracy")
    return style.add_legend(figure, [*keys.values()], [*keys], columns=3)


def _curves_figure(outcome: ComparisonOutcome) -> Figure:
    """Figure 9: test accuracy against the number of training rows."""
    plan = outcome.plan
    most = max(len({*chosen, *outcome.extra}) for chosen in outcome.chosen.values()) + 2
    figure, panels = style.split_panels(plan.splits, 4.3 + 0.25 * most)
    for panel, split in zip(panels, plan.splits, strict=True):
        chosen = outcome.chosen[split.name]
        for model in dict.fromkeys([*chosen, *outcome.extra, None]):
            look = model_look(outcome, model) | {"label": outcome.model_label(split, model)}
            if model is not None and model not in chosen:
                rank = outcome.extra.index(model)
                look["color"] = _shade(look["color"], int(rank % 2 == 0), 2)
                look |= {"linestyle": "--", "linewidth": 1.6, "markerfacecolor": "white"}
            _curve(panel, outcome.model_rows("curve", split, model), look)
        if outcome.is_beside_paper and split.name == "random":
            label = "The paper's text on RBF: 80%, over 90%"
            points = zip(*published.RBF_CURVE.items(), strict=True)
            panel.plot(*points, "*", color=INK, markersize=14, label=label, zorder=4)
        panel.set_xlabel("Training rows")
        panel.legend(loc="upper left", bbox_to_anchor=(0, -0.19), labelspacing=0.3, borderpad=0)
    style.percent_axis(panels[0], "Test accuracy")
    return figure


def _table_1_figure(outcome: ComparisonOutcome) -> Figure:
    """Our accuracy at the settings of table 1, beside the printed one and the implied one."""
    split, figure = outcome.plan.splits[0], style.new_figure(4.6)
    panels = figure.subplots(1, len(outcome.table_1), sharey=True, squeeze=False)[0]
    for panel, model in zip(panels, outcome.table_1, strict=True):
        paper = published.table_1(model.contender.name)
        look = model_look(outcome, model) | {"label": "This study", "zorder": 3}
        _curve(panel, outcome.model_rows("table1", split, model), look)
        label = "Paper, implied by recall and specificity"
        panel.plot(paper.n_train, paper.implied, "*-", color=INK, lw=1, ms=10, label=label)
        panel.plot(paper.n_train, paper.accuracy, "+--", color=GREY, lw=1, label="Paper, printed")
        panel.set(title=outcome.model_label(split, model), xlabel="Training rows drawn")
        panel.legend(loc="lower right")
    panels[0].set_ylim(bottom=panels[0].get_ylim()[0] - 0.04)  # room for the legend
    style.percent_axis(panels[0], "Test accuracy")
    return figure


def _history_figure(outcome: ComparisonOutcome, trained: Sequence[Contender]) -> Figure:
    """Figure 5: the alignment of classical kernels as gamma is trained."""
    plan = outcome.plan
    figure, panels = style.split_panels(plan.splits, 4.2)
    for panel, split in zip(panels, plan.splits, strict=True):
        for contender in trained:
            rows = outcome.rows("alignment", split, contender.name)
            look = _family_look(outcome, contender.family)
            panel.plot(rows.step, rows.alignment, label=outcome.label(split, contender), **look)
        if outcome.is_beside_paper and any(each.name == published.RBF for each in trained):
            train, centered = plan.training(split, quantum=False), plan.study.alignment.centered
            level = target_alignment(RBF(published.GAMMA), train.X, train.y, centered)
            label = f"The paper's {GAMMA} = {published.GAMMA}, on our rows"
            panel.axhline(level, color=INK, linewidth=1.2, linestyle="--", label=label)
        panel.set_xlabel("Adam step")
        panel.legend(loc="lower right")
    panels[0].set_ylabel("Kernel-target alignment")
    panels[0].set_ylim(0, 1.12 * panels[0].get_ylim()[1])
    return figure


def _alignment_figure(outcome: ComparisonOutcome, trained: Sequence[Contender]) -> Figure:
    """Figure 6: each circuit's alignment before and after training."""
    figure, panels = style.split_panels(outcome.plan.splits, 4.8)
    one_kind = len({contender.kind for contender in trained}) == 1
    names = [c.shape if one_kind and c.shape else c.title for c in trained]
    places = np.arange(len(trained))
    after_colour = _family_look(outcome, trained[0].family)["color"] if one_kind else INK
    before_colour = ORANGE if trained[0].kind == "HE2" and one_kind else "#aab0ba"
    for panel, split in zip(panels, outcome.plan.splits, strict=True):
        ends = np.array([outcome.rows("alignment", split, c.name).alignment for c in trained])
        bars = [
            panel.bar(places - 0.19, ends[:, 0], 0.38, color=before_colour),
            panel.bar(places + 0.19, ends[:, 1], 0.38, color=after_colour),
        ]
        panel.set_xticks(places, names, rotation=90 if len(trained) > 4 else 0)
        panel.set_xlim(-0.8, len(trained) - 0.2)
    panels[0].set_ylabel("Kernel-target alignment")
    return style.add_legend(figure, bars, ["Before training", "After training"])


def _classical_figure(outcome: ComparisonOutcome, contenders: Sequence[Contender]) -> Figure:
    """Figure 7: validation accuracy against C."""
    figure, panels = style.split_panels(outcome.plan.splits, 5.2)
    looks = {}
    for contender, marker in zip(contenders, cycle(MARKERS[1:]), strict=False):
        look = _family_look(outcome, contender.family)
        if contender.trained:
            look |= {"linewidth": 3, "zorder": 3}
        else:
            peers = [c for c in contenders if c.family == contender.family and not c.trained]
            colour = _shade(look["color"], peers.index(contender), len(peers))
            look = {"color": colour, "marker": marker, "linewidth": 1.5, "linestyle": "--"}
            look |= {"markerfacecolor": "white", "markersize": 6.5}
        looks[contender] = look
    for panel, split in zip(panels, outcome.plan.splits, strict=True):
        lines = _validation_panel(panel, outcome, split, looks)
        panel.set_xlabel("Penalty C")
    style.percent_axis(panels[0], "Validation accuracy")
    names = [
        f"{c.kind}, aligned {GAMMA}" if c.trained else outcome.label(split, c) for c in contenders
    ]
    return style.add_legend(figure, lines, [*names, "Nearest neighbour"], columns=3)


def _quantum_figure(outcome: ComparisonOutcome, grouped: dict[str, list[Contender]]) -> Figure:
    """Figure 8: a column for each family. Wider circuits are darker; markers tell the depth."""
    splits = outcome.plan.splits
    members = [contender for family in grouped.values() for contender in family]
    widths = sorted({contender.width for contender in members if contender.width})
    depths = sorted({contender.depth for contender in members if contender.depth})

    def look(colour: str, width: int | None, depth: int | None) -> dict[str, Any]:
        return {
            "color": _shade(colour, widths.index(width), len(widths)) if width else colour,
            "marker": MARKERS[depths.index(depth) % len(MARKERS)] if depth else ".",
            "markersize": 4.5,
            "linewidth": 1.4,
        }

    figure = style.new_figure(1.8 + 2.7 * len(splits))
    grid = figure.subplots(len(splits), len(grouped), sharex=True, sharey=True, squeeze=False)
    for column, (family, contenders) in zip(grid.T, grouped.items(), strict=True):
        colour = _family_look(outcome, family)["color"]
        looks = {
            contender: look(colour, contender.width, contender.depth) for contender in contenders
        }
        for panel, split in zip(column, splits, strict=True):
            *_, neighbour = _validation_panel(
                panel, outcome, split, looks, most_ticks=15 // len(grouped)
            )
        column[0].set_title(family)
        column[-1].set_xlabel("Penalty C")

    keys: dict[str, Artist] = {}
    for width in widths:
        keys[f"Width {width}"] = Line2D([], [], color=look(GREY, width, None)["color"], linewidth=4)
    for depth in depths:
        keys[f"Depth {depth}"] = Line2D([], [], linestyle="", **look(INK, None, depth))
    keys["Nearest neighbour"] = neighbour
    if outcome.is_beside_paper:
        for panel in grid[0]:
            keys["The paper's range"] = _published_range(panel)
    for panel, split in zip(grid[:, 0], splits, strict=True):
        style.percent_axis(panel, f"{split.title}\nValidation accuracy")
    columns = len(keys) if len(keys) <= 6 else 5
    return style.add_legend(
        figure, [*keys.values()], [*keys], columns, markerscale=1.4, columnspacing=1.2
    )


def _family_look(outcome: ComparisonOutcome, family: str) -> dict[str, Any]:
    names = list(families(outcome.plan.contenders))
    taken = {_RESERVED[name] for name in names if name in _RESERVED}
    spare = cycle(colour for colour in reversed(style.PALETTE) if colour not in taken)
    colours = {name: _RESERVED.get(name) or next(spare) for name in names}
    return {"color": colours[family], "marker": MARKERS[names.index(family) % len(MARKERS)]}


def _shade(colour: str, rank: int, count: int) -> str:
    """The `rank`th of `count` shades, from light to dark."""
    level = 0.42 - 0.82 * rank / (count - 1) if count > 1 else 0
    red, green, blue = np.array(to_rgb(colour)) * (1 - abs(level)) + max(level, 0)
    return to_hex((red, green, blue))


def _curve(panel: Axes, rows: pd.DataFrame, look: dict[str, Any]) -> None:
    """The mean over repeats, in a band of one standard deviation."""
    by_size = rows.groupby("n_train").accuracy
    mean, spread = by_size.mean(), by_size.std().fillna(0)
    sizes = mean.index.to_numpy(int)
    panel.plot(sizes, mean, **look)
    panel.fill_between(sizes, mean - spread, mean + spread, color=look["color"], alpha=0.1, lw=0)
    panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 4, 5, 10]))


def _validation_panel(
    panel: Axes,
    outcome: ComparisonOutcome,
    split: Split,
    looks: dict[Contender, dict[str, Any]],
    most_ticks: int = 9,
) -> list[Line2D]:
    """A line for each kernel, then the nearest neighbour's."""
    means = validation_means(outcome.results, split)
    lines = [panel.plot(means[c.name], **look)[0] for c, look in looks.items()]
    neighbour = outcome.model_rows("validation", split, None).accuracy.mean()
    lines.append(panel.axhline(neighbour, color=GREY, linestyle=":"))
    panel.set_xscale("log")
    ticks = means.index[:: -(-len(means) // most_ticks)]
    panel.set_xticks(ticks, [power_of_ten(C) for C in ticks])
    panel.minorticks_off()
    return lines


def _published_range(panel: Axes) -> Rectangle:
    (low, high), left = published.QUANTUM_VALIDATION_RANGE, panel.get_xlim()[0]
    width = max(published.QUANTUM_LARGEST_C - left, 0)
    box = Rectangle((left, low), width, high - low, color="#8a92a0", alpha=0.2, linewidth=0)
    panel.add_artist(box)
    return box
