"""Options made from the settings dataclasses, and error handling for a terminal."""

import inspect
from collections.abc import Callable
from dataclasses import Field, dataclass, fields
from functools import wraps
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from typer.core import TyperCommand, TyperGroup

from napari_retseg.core.errors import RetsegError
from napari_retseg.core.settings import Settings
from napari_retseg.core.units import parse_number, parse_pixel_size

OptionValues = dict[str, Any]
"""The fields of one settings class that the user gave."""
_METAVARS = {float: "NUMBER", int: "N", str: "NAME"}


@dataclass(frozen=True)
class Expand:
    """Expands an ``OptionValues`` parameter into one option for each field of ``settings``."""

    settings: type[Settings]
    panel: str
    """The heading in ``--help``."""
    default: str | None = None
    """Shown in place of the fields' defaults, where those come from elsewhere."""

    def build_options(self) -> dict[str, inspect.Parameter]:
        return {spec.name: self._build_option(spec) for spec in fields(self.settings)}

    def _build_option(self, spec: Field[Any]) -> inspect.Parameter:
        value_type: Any = spec.type
        if get_origin(value_type) is UnionType:
            value_type = next(member for member in get_args(value_type) if member is not NoneType)
        is_repeatable = get_origin(value_type) is tuple
        value_type = item = get_args(value_type)[0] if is_repeatable else value_type
        text, choices = spec.metadata["help"], spec.metadata["choices"]
        if is_repeatable:
            text += f" Repeat for several{': ' + ', '.join(choices) if choices else ''}."
            value_type = list[value_type]
        elif choices:
            value_type = Literal[tuple(choices)]
        low, high = spec.metadata["range"] or (None, None)
        if low is not None and value_type is not int:
            text += f" From {low:g} to {high:g}."
        option = typer.Option(
            help=text,
            min=low if value_type is int else None,
            max=high if value_type is int else None,
            parser=_make_number_parser(spec.name) if item is float else None,
            metavar="|".join(choices) if choices and not is_repeatable else _METAVARS.get(item),
            show_default=self.default or _format_default(spec.default),
            rich_help_panel=self.panel,
        )
        return inspect.Parameter(
            spec.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[value_type | None, option],
        )


class _PlainHelp:
    """Show metavars in the help, in place of Python types such as ``<list[Path]>``."""

    def get_params(self, context: Any) -> list[Any]:
        parameters = super().get_params(context)  # type: ignore[misc]
        for parameter in parameters:
            if parameter.param_type_name == "argument" or parameter.is_flag:
                parameter.display_type_rich = lambda ctx: None
            elif parameter.metavar is None:
                parameter.metavar = "NAME" if parameter.name == "base" else "PATH"
        return parameters


class Command(_PlainHelp, TyperCommand):
    pass


class Group(_PlainHelp, TyperGroup):
    pass


def wrap_command(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command its ``Expand`` options, and end it with one line if its input is bad."""
    plain_parameters, groups = [], {}
    for name, parameter in inspect.signature(function).parameters.items():
        marker = get_args(parameter.annotation)[-1]
        if isinstance(marker, Expand):
            groups[name] = marker.build_options()
        else:
            plain_parameters.append(parameter)

    @wraps(function)
    def run_command(**arguments: Any) -> None:
        for name, options in groups.items():
            values = {field: arguments.pop(option.name) for field, option in options.items()}
            arguments[name] = {key: value for key, value in values.items() if value is not None}
        try:
            function(**arguments)
        except (RetsegError, OSError) as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(1) from None
        except KeyboardInterrupt:
            resume_hint = (
                " What was done is saved, and the same command resumes."
                if "scheduler" in arguments
                else ""
            )
            typer.echo(f"Stopped.{resume_hint}", err=True)
            raise typer.Exit(130) from None

    parameters = [
        *plain_parameters,
        *(option for group in groups.values() for option in group.values()),
    ]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _make_number_parser(name: str) -> Callable[[str], float]:
    """Takes a decimal comma too, and for a pixel size a unit."""

    def parse_option(text: str) -> float:
        try:
            return parse_pixel_size(text) if name == "pixel_size" else parse_number(text)
        except RetsegError as error:
            raise typer.BadParameter(str(error)) from None

    return parse_option


def _format_default(default: object) -> str | bool:
    if isinstance(default, bool):
        return "on" if default else "off"
    if isinstance(default, tuple):
        return ", ".join(map(str, default))
    return default is not None and str(default)
