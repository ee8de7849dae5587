"""What a study file that compares kernels may say."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from qkfail.experiments.data import DataSettings
from qkfail.experiments.splits import SplitSettings
from qkfail.settings import Section, beside_study_file


def _locate(spec: str, info: ValidationInfo) -> str:
    spec = spec.strip()
    is_file = spec.lower().endswith((".qasm", ".qasm3"))
    return str(beside_study_file(spec, info)) if is_file else spec.lower()


def _ascending(values: list[float]) -> list[float]:
    return sorted(set(values))


KernelSpec = Annotated[str, AfterValidator(_locate)]
Penalty = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(gt=0, le=1)]


class KernelSettings(Section):
    fixed: list[KernelSpec] = Field(default_factory=list)
    trained: list[KernelSpec] = Field(default_factory=list)

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.fixed and not self.trained:
            raise ValueError("list at least one kernel under 'fixed' or 'trained'")
        return self


class AlignmentSettings(Section):
    steps: int = Field(default=500, ge=1)
    batch_size: int = Field(default=5, ge=2)
    runs: int = Field(default=5, ge=1)
    learning_rate: float = Field(default=0.05, gt=0)
    centered: bool = False
    bandwidth: bool = False


class SelectionSettings(Section):
    C: Annotated[list[Penalty], AfterValidator(_ascending)] = Field(
        default=[10.0**power for power in range(-1, 8)], min_length=1
    )


class ExtraCurve(Section):
    kernel: KernelSpec
    trained: bool = False
    C: Penalty


class CurveSettings(Section):
    sizes: Annotated[list[Fraction], AfterValidator(_ascending)] = Field(
        default=[tenths / 10 for tenths in range(1, 11)], min_length=1
    )
    repeats: int = Field(default=5, ge=1)
    replace: bool = False
    extra: list[ExtraCurve] = Field(default_factory=list)


class Study(Section):
    title: str | None = None
    seed: int = Field(default=0, ge=0, lt=2**32)
    data: DataSettings = DataSettings()
    splits: SplitSettings = SplitSettings()
    kernels: KernelSettings
    alignment: AlignmentSettings = AlignmentSettings()
    selection: SelectionSettings = SelectionSettings()
    curves: CurveSettings = CurveSettings()

    @model_validator(mode="after")
    def _extra_curves_are_listed(self) -> Self:
        for curve in self.curves.extra:
            key = "trained" if curve.trained else "fixed"
            if curve.kernel not in getattr(self.kernels, key):
                raise ValueError(f"curves.extra names {curve.kernel!r}, which kernels.{key} lacks")
        return self
