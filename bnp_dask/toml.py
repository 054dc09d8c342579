"""TOML files that users write, checked so that a mistake names its key."""

import tomllib
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bnp_storage.errors import InputError
from bnp_storage.io import files

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def read_toml[T: Table](address: files.Address, schema: type[T]) -> T:
    try:
        return schema.model_validate(tomllib.loads(files.read_bytes(address).decode("utf-8-sig")))
    except FileNotFoundError, IsADirectoryError:
        raise InputError(f"There is no file {address}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{address} is not TOML in UTF-8: {error}.") from None
    except ValidationError as error:
        raise InputError(f"{address}: {explain(error)}") from None


def explain(error: ValidationError) -> str:
    # Of a union's alternatives, the one that got furthest is the one that was meant.
    fault = max(error.errors(), key=lambda fault: len(fault["loc"]))
    key = ".".join(str(part) for part in fault["loc"] if not _names_a_type(str(part)))
    if fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"`{key}` is not a known key. Check its spelling, and the table that it is under."
    if fault["type"] == "missing":
        return f"`{key}` is missing. Add it."
    return f"`{key}`: {fault['msg'].removeprefix('Value error, ')}"


def _names_a_type(part: str) -> bool:
    return part in ("LogNormal", "Normal", "float", "str") or "[" in part or part.startswith("constrained-")
