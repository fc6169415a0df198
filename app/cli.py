"""The command line. Each command's work is in `commands/`, imported only when it runs."""

import inspect
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from .errors import SetupError
from .logs import printable
from .settings import ENV_PREFIX, Settings, flag, load_settings

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_REPEATABLE = ("upstream", "api_key")

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def _with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one option per setting. It gets those that were typed as keyword arguments."""
    parameters = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
    for name, field in Settings.model_fields.items():
        extra: Any = field.json_schema_extra
        is_switch, default = field.annotation is bool, field.default
        option = typer.Option(
            flag(name),
            help=field.description,
            metavar=extra["metavar"] or None,
            rich_help_panel=extra["panel"],
            show_default=str(default) if default else False,
        )
        kind = bool if is_switch else list[str] if name in _REPEATABLE else str
        annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def _settings(options: dict[str, Any]) -> Settings:
    return load_settings({name: value for name, value in options.items() if value is not None})


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"thinkproxy {version('thinkproxy')}")
        raise typer.Exit


@cli.callback()
def thinkproxy(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A reverse proxy that puts a model's thoughts in reasoning_content and its answer in content."""


@cli.command(epilog=f"Each option is also a variable: --max-body is {ENV_PREFIX}MAX_BODY.")
@_with_settings
def serve(**options: Any) -> None:
    """Run the proxy in front of one server or several."""
    from .commands.serve import serve

    serve(_settings(options))


@cli.command()
def demo(
    once: Annotated[bool, typer.Option("--once", help="Exit after printing.")] = False,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int | None, typer.Option(min=1, max=65535, show_default="8400, or any free one")] = None,
) -> None:
    """Show six known failures, replayed from a script, without and with the proxy. Needs no GPU, model or network."""
    from .commands.demo import demo

    demo(host, port, once=once)


@cli.command("inspect")
def inspect_template(
    template: Annotated[
        str, typer.Argument(help=f"{Settings.model_fields['template'].description} Or a model of the config file.")
    ],
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", envvar=f"{ENV_PREFIX}CONFIG", help="A config file, for its overrides."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The model whose overrides apply.", show_default="the one with this template"
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show what the proxy learns from a chat template. Needs no server."""
    from .commands.inspect import inspect_template

    inspect_template(template, config, model, as_json=as_json)


@cli.command()
@_with_settings
def doctor(
    model: Annotated[str | None, typer.Option(help="The model to try, where the upstream has several.")] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Try a server alone and through the proxy, and say what is wrong with its set-up."""
    from .commands.doctor import doctor

    raise typer.Exit(doctor(_settings(options), model, as_json=as_json))


@cli.command()
def replay(
    name: Annotated[str, typer.Argument(metavar="ID", help="A request's id, or a capture's file.")],
    capture: Annotated[
        Path | None, typer.Option(metavar="DIR", envvar=f"{ENV_PREFIX}CAPTURE", help="The folder of captures.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a captured generation again, and show each decision between its raw text and its fields. Needs no server."""
    from .commands.replay import replay

    replay(name, capture, as_json=as_json)


@cli.command()
def connect(
    client: Annotated[str, typer.Argument(help="codex, claude-code or opencode.")],
    url: Annotated[str, typer.Option(help="The running proxy.")] = "http://127.0.0.1:8400",
    model: Annotated[str | None, typer.Option(help="A model or an alias.", show_default="the first listed")] = None,
    context_window: Annotated[
        int | None, typer.Option(min=4, metavar="TOKENS", help="The context's length.", show_default="the server's")
    ] = None,
    api_key: Annotated[
        str | None, typer.Option(envvar=f"{ENV_PREFIX}API_KEY", metavar="KEY", help="The key that clients must send.")
    ] = None,
) -> None:
    """Print a coding agent's set-up, with the model and its context window read from the server."""
    from .commands.connect import connect

    first_key = api_key and api_key.strip().partition("\n")[0].strip()  # the variable may hold one on each line
    connect(client, url, model, context_window, first_key)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # a model may write any character
    try:
        cli(prog_name="thinkproxy")
    except SetupError as error:
        for line in str(error).split("\n"):
            print(f"thinkproxy: {printable(line)}", file=sys.stderr)
        sys.exit(2)
