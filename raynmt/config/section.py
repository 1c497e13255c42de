"""The base class of the config's sections, and the constrained types that they share."""

import typing
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError

PositiveFraction = Annotated[float, Field(gt=0, le=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
FractionBelowOne = Annotated[float, Field(ge=0, lt=1)]
Minutes = Annotated[float, Field(gt=0, le=1e7)]
Tag = Annotated[str, Field(pattern=r"^\S+$")]


def _takes_booleans(annotation: object) -> bool:
    """Whether a key of this type can hold true or false, at any depth."""
    if annotation in (bool, object) or (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return True
    return any(_takes_booleans(argument) for argument in typing.get_args(annotation))


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_boolean_as_number(cls, value: object, info: ValidationInfo) -> object:
        """Pydantic would read true as 1."""
        values = value if isinstance(value, list | tuple) else [value]
        has_boolean = any(isinstance(each, bool) for each in values)
        if has_boolean and not _takes_booleans(cls.model_fields[str(info.field_name)].annotation):
            raise PydanticCustomError("flag", "Input should not be true or false")
        return value
