"""A specimen as a TOML file, whose keys are the fields of `Specimen` and `Material`."""

import os
from dataclasses import fields
from pathlib import Path
from typing import Any

from pydantic import create_model

from qkfail.errors import InputError
from qkfail.laminate.fem import Material, Specimen
from qkfail.settings import Section, read_settings

# A material needs every constant, so that a forgotten one is never taken from another material.
_MATERIAL_KEYS: dict[str, Any] = {field.name: (Any, ...) for field in fields(Material)}
_KEYS: dict[str, Any] = {field.name: (Any, None) for field in fields(Specimen)}
_KEYS["material"] = create_model("MaterialTable", __base__=Section, **_MATERIAL_KEYS), None
_SpecimenFile = create_model("SpecimenFile", __base__=Section, **_KEYS)


def read_specimen(file: str | os.PathLike[str]) -> Specimen:
    """A key that is left out has the paper's value."""
    content = read_settings(Path(file), _SpecimenFile).model_dump(exclude_unset=True)
    try:
        return specimen_of(content)
    except InputError as error:
        raise type(error)(f"{file}: {error}") from None


def specimen_of(content: dict[str, Any]) -> Specimen:
    if "material" in content:
        content = content | {"material": Material(**content["material"])}
    return Specimen(**content)
