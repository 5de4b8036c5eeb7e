"""From a name or a file, and KEY=VALUE settings, to a checked Recipe."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tomli
import tomli_w
from pydantic import BaseModel, TypeAdapter, ValidationError

from sffl_chip.errors import UserError, reading
from sffl_snn.recipes.schema import READING, Recipe, Table, flatten

RecipeSource = Recipe | str | Path
Settings = Mapping[str, Any]  # by dotted key, such as "noise.membrane"

BUNDLED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


class _When(Table):
    """Settings that apply only to some data."""

    colour: bool | None = None
    axes: int | None = None  # along which the input has more than one position
    min_classes: int = 0
    set: dict[str, Any]

    def applies(self, colour: bool, axes: int, classes: int) -> bool:
        alike = self.colour in (None, colour) and self.axes in (None, axes)
        return alike and classes >= self.min_classes


_CASES = TypeAdapter(list[_When])


def load_recipe(
    source: RecipeSource,
    settings: Settings | None = None,
    *,
    colour: bool = False,
    axes: int = 2,
    classes: int = 0,
) -> Recipe:
    """The keywords are the data's `traits`, and choose among the recipe's [[when]] tables."""
    tables = source.to_dict() if isinstance(source, Recipe) else _read(source)
    cases = _take_cases(tables, source)
    values = dict(flatten(tables))
    for case in cases:
        if case.applies(colour, axes, classes):
            values.update(flatten(case.set))
    _override(values, dict(flatten(settings or {})))
    if values.get("noise.scale") == 0:
        _swap_in(values, "quiet", replaced="noisy")
    else:
        _swap_in(values, "noisy", replaced="quiet")
    return _validated(values)


def _take_cases(tables: dict[str, Any], source: RecipeSource) -> list[_When]:
    """The [[when]] tables, which are removed from the others."""
    try:
        cases = _CASES.validate_python(tables.pop("when", []))
    except ValidationError as error:
        raise UserError(
            f"In {source}, each [[when]] table takes colour, axes, min_classes and "
            f"set.KEY = VALUE: {error.errors()[0]['msg'].lower()}."
        ) from error
    for case in cases:
        for early in dict(flatten(case.set)).keys() & {f"input.{name}" for name in READING}:
            raise UserError(f"In {source}, [[when]] cannot set {early}: the data is read first.")
    return cases


def _override(values: dict[str, Any], asked: Settings) -> None:
    if asked.get("learning.rule") == "plastic" or np.any(asked.get("network.separable")):
        values["network.synapses"] = "all"  # neither can prune, so the recipe's sparsity gives way
    for key, value in asked.items():
        values[key] = value
        for table in ("quiet", "noisy"):  # what is asked for holds with and without noise
            values.pop(f"{table}.{key}", None)


def _validated(values: Settings) -> Recipe:
    try:
        return Recipe.model_validate(_nest(values))
    except ValidationError as error:
        fault = error.errors()[0]
        path = "".join(f"{part}." for part in fault["loc"])
        reason = fault["msg"].removeprefix("Value error, ").replace("Input", "it")
        key = next((key for key in KEYS if path.startswith(f"{key}.")), "")
        subject = f"The setting {key} cannot be {fault['input']!r}" if key else "In the recipe"
        raise UserError(f"{subject}: {reason}.") from error


def parse_settings(assignments: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE, where the value is TOML or a bare word."""
    settings = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UserError(f"The setting {assignment!r} should have the form KEY=VALUE.")
        try:
            settings[key] = tomli.loads(f"value = {text}")["value"]
        except tomli.TOMLDecodeError:
            settings[key] = text
    return settings


def recipe_text(recipe: Recipe) -> str:
    return tomli_w.dumps(recipe.to_dict())


def _swap_in(values: dict[str, Any], table: str, replaced: str) -> None:
    """Apply a table's settings, and keep those that they replace in the other table."""
    defaults = Recipe().to_settings()
    for held in [key for key in values if key.startswith(f"{table}.") and key in KEYS]:
        key = held.removeprefix(f"{table}.")
        values[f"{replaced}.{key}"] = values.get(key, defaults.get(key))
        values[key] = values.pop(held)


def _read(source: str | Path) -> dict[str, Any]:
    path = BUNDLED.get(str(source), Path(str(source)))
    with reading(path):
        content = path.read_bytes() if path.is_file() else None
    if content is None:
        raise UserError(f"{source} is neither a file nor a bundled recipe ({', '.join(BUNDLED)}).")
    try:
        return tomli.loads(content.decode("utf-8-sig"))
    except (tomli.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"The recipe {path} is not TOML in UTF-8: {error}.") from error


def _nest(values: Mapping[str, Any]) -> dict[str, Any]:
    tables: dict[str, Any] = {}
    for key, value in values.items():
        if key not in KEYS:
            (nearest,) = difflib.get_close_matches(key, KEYS, n=1, cutoff=0)
            raise UserError(f"There is no setting {key}. The nearest is {nearest}.")
        *parents, name = key.split(".")
        table = tables
        for parent in parents:
            table = table.setdefault(parent, {})
        table[name] = value
    return tables


def _keys(table: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in table.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _keys(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name


KEYS = tuple(_keys(Recipe))
