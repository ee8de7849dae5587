"""What every kind of study file may say."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field, ValidationInfo, model_validator

from qkfail.experiments.data import DataSettings
from qkfail.experiments.splits import SplitSettings
from qkfail.settings import Section, beside_study_file


def _locate(spec: str, info: ValidationInfo) -> str:
    spec = spec.strip()
    is_file = spec.lower().endswith((".qasm", ".qasm3"))
    return str(beside_study_file(spec, info)) if is_file else spec.lower()


def _locate_profile(name: str, info: ValidationInfo) -> str:
    """A profile, alone or as the device in a backend's name, lies beside the study file."""
    if found := re.fullmatch(r"(\w\w+:)?(.+\.toml)(:[^:]*)?", name.strip(), re.IGNORECASE):
        return f"{found[1] or ''}{beside_study_file(found[2], info)}{found[3] or ''}"
    return name.strip().lower()


def ascending(values: list[float]) -> list[float]:
    return sorted(set(values))


KernelSpec = Annotated[str, AfterValidator(_locate)]
Name = Annotated[str, AfterValidator(_locate_profile)]  # of a backend or a device
Penalty = Annotated[float, Field(gt=0)]


class SelectionSettings(Section):
    C: Annotated[list[Penalty], AfterValidator(ascending)] = Field(
        default=[10.0**power for power in range(-1, 8)], min_length=1
    )


class Kind(Section):
    """The keys that say how to read the rest of the file."""

    model_config = ConfigDict(extra="ignore")
    kind: Literal["comparison", "noise"] = "comparison"
    backend: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _not_forgotten(cls, content: dict[str, Any]) -> dict[str, Any]:
        if "kind" not in content and content.keys() & {"base", "sweeps"}:
            raise ValueError('a noise study must start with kind = "noise"')
        return content


class AnyStudy(Section):
    title: str | None = None
    seed: int = Field(default=0, ge=0, lt=2**32)
    data: DataSettings = DataSettings()
    splits: SplitSettings = SplitSettings()
    selection: SelectionSettings = SelectionSettings()
