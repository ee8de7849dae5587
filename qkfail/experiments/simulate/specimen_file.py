"""A specimen as a TOML file, whose keys are the fields of `Specimen` and `Material`."""

import os
from dataclasses import fields, replace
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field, create_model

from qkfail.errors import InputError
from qkfail.files.sheet import naming
from qkfail.laminate.fem import Material, Specimen
from qkfail.settings import Section, read_settings

# A material needs every constant, so that a forgotten one is never taken from another material.
_MATERIAL_KEYS: dict[str, Any] = {field.name: (Any, ...) for field in fields(Material)}
_KEYS: dict[str, Any] = {field.name: (Any, None) for field in fields(Specimen)}
_KEYS["material"] = create_model("MaterialTable", __base__=Section, **_MATERIAL_KEYS), None


class _Family(Section):
    layups: list[Any] = Field(default_factory=list)
    hole_diameters: list[Any] = Field(default_factory=list)


_KEYS["family"] = _Family, None
_SpecimenFile = create_model("SpecimenFile", __base__=Section, **_KEYS)


def read_specimen(file: str | os.PathLike[str]) -> Specimen:
    """A key that is left out has the paper's value."""
    specimen, *others = read_specimens(file)
    if others:
        raise InputError(f"{file} describes a family of {1 + len(others)} plates, not one")
    return specimen


def read_specimens(file: str | os.PathLike[str]) -> list[Specimen]:
    """The file's plate or, with a `[family]` table, each of its layups with each of its holes."""
    content = read_settings(Path(file), _SpecimenFile).model_dump(exclude_unset=True)
    family = content.pop("family", {})
    with naming(file):
        base = specimen_of(content)
        layups = family.get("layups") or [base.layup]
        sizes = product(layups, family.get("hole_diameters") or [base.hole_diameter])
        return list(dict.fromkeys(replace(base, layup=a, hole_diameter=d) for a, d in sizes))


def specimen_of(content: dict[str, Any]) -> Specimen:
    if "material" in content:
        content = content | {"material": Material(**content["material"])}
    return Specimen(**content)
