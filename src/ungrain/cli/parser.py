"""Turning a command's function into a parser, with its shared flags and its help."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperCommand

from ungrain._device_spec import DeviceSpec
from ungrain.cli import COMMANDS, windows
from ungrain.cli.filter_flags import filter_flags
from ungrain.cli.flags import OTHER, PANELS, device_flags, encoder_flags, input_flags
from ungrain.filters.options import Options
from ungrain.video.options import EncoderOptions, InputOptions

GROUPS: dict[type, Callable[..., Any]] = {
    Options: filter_flags,
    InputOptions: input_flags,
    EncoderOptions: encoder_flags,
    DeviceSpec: device_flags,
}


class _Command(TyperCommand):
    """Help in plain text under headings: Rich takes longer to import than --help may take in all."""

    def invoke(self, ctx: Any) -> Any:
        inputs = next((each for each in self.params if each.param_type_name == "argument"), None)
        if sys.platform == "win32" and inputs and (given := ctx.params[inputs.name]):
            ctx.params[inputs.name] = windows.expand_one(given) if inputs.nargs == 1 else windows.expand_all(given)
        return super().invoke(ctx)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Arguments", *PANELS)}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                if parameter.param_type_name == "argument":
                    sections["Arguments"].append((parameter.metavar or record[0], getattr(parameter, "help", "") or ""))
                else:
                    sections.setdefault(getattr(parameter, "rich_help_panel", None) or OTHER, []).append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


class _RootCommand(_Command):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        super().format_options(ctx, formatter)
        with formatter.section("Other commands (each has its own --help)"):
            formatter.write_dl([(f"ungrain {name}", summary) for name, summary in COMMANDS.items()])


def build(function: Callable[..., Any], *, is_root: bool) -> Any:
    app = typer.Typer(add_completion=is_root, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.command(
        cls=_RootCommand if is_root else _Command,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )(_with_shared_flags(function))
    if not is_root:
        typer.main.get_install_completion_arguments()  # registers the shells' completers, as the root's flags do
    return typer.main.get_command(app)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function, eval_str=True).parameters.values())


def _with_shared_flags(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function with each parameter that names a group replaced by the group's flags."""
    own = _parameters(function)
    groups = {p.name: GROUPS[p.annotation] for p in own if isinstance(p.annotation, type) and p.annotation in GROUPS}
    flat = [flag for p in own for flag in (_parameters(groups[p.name]) if p.name in groups else [p])]

    def command(**values: Any) -> Any:
        built = {
            name: make(**{flag.name: values.pop(flag.name) for flag in _parameters(make)})
            for name, make in groups.items()
        }
        return function(**values, **built)

    command.__doc__ = function.__doc__
    command.__annotations__ = {p.name: p.annotation for p in flat}
    signature = inspect.Signature([p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in flat])
    command.__signature__ = signature  # type: ignore[attr-defined]
    return command
