"""Turn the settings that a command takes into its flags and its help."""

import argparse
import difflib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from kernelpipe.pipeline import Record
from kernelpipe.setting_kinds import SWITCH
from kernelpipe.settings import COLUMNS, DEFAULTS, OPTIONS, Settings, flag
from kernelpipe.version import __version__

_FROM_LIBSVM = {
    "-c": "-C",
    "-g": "--gamma",
    "-t": "--kernel",
    "-d": "--degree",
    "-r": "--coef0",
    "-e": "--tol",
    "-p": "--epsilon",
    "-n": "--nu",
    "-s": "--task",
}


@dataclass(frozen=True)
class Command:
    """A subcommand. `arguments` and the lists in `options`, by heading, name its settings.

    The action returns a record. For a service it returns a context, held open until a signal.
    """

    name: str
    summary: str
    arguments: Sequence[str]
    options: dict[str, Sequence[str]]
    action: Callable[[Settings], Record | AbstractContextManager[Record]]

    @property
    def names(self) -> set[str]:
        return {*self.arguments, *(name for names in self.options.values() for name in names)}


def parse(commands: Sequence[Command], argv: Sequence[str]) -> tuple[Command, dict[str, Any]]:
    """The chosen command, and only those of its flags that were given."""
    parser = argparse.ArgumentParser(
        prog="kernelpipe",
        description="Exact kernel SVMs, on a laptop or a Dask cluster.",
        epilog="Try `kernelpipe run` for an example, and `kernelpipe COMMAND --help` for options.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"kernelpipe {__version__}")
    choices = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in commands:
        _add_command(choices, command)
    parsed, unknown = parser.parse_known_args(argv or ["--help"])
    flags = vars(parsed)
    if unknown:
        choices.choices[parsed.command.name].error(_unrecognised(parsed.command, unknown[0]))
    return flags.pop("command"), {name: value for name, value in flags.items() if value is not None}


def _add_command(choices: Any, command: Command) -> None:
    positionals = " ".join(map(_shown, command.arguments))
    parser = choices.add_parser(
        command.name,
        help=command.summary,
        description=f"{command.summary}.",
        usage=" ".join(f"kernelpipe {command.name} {positionals} [options]".split()),
        allow_abbrev=False,
    )
    parser.set_defaults(command=command)
    for name in command.arguments:
        # Optional, since the job file may give it.
        count = None if name == "job" else "?"
        parser.add_argument(name, nargs=count, metavar=_shown(name), help=_help(name))
    if "job" not in command.arguments:
        about = "Read options from a file; flags win"
        parser.add_argument("--config", metavar="JOB.toml", help=about)
    parser.add_argument("--json", action="store_true", help="Print the result as one JSON object")
    for heading, names in command.options.items():
        group = parser.add_argument_group(heading)
        for name in names:
            kind = OPTIONS[name].metadata["kind"]
            how = {"action": "append" if kind is COLUMNS else "store", "metavar": kind.metavar}
            if kind is SWITCH:
                how = {"action": "store_true", "default": None}
            aliases = ["--degree"] if name == "degrees" and "degree" not in command.names else []
            group.add_argument(flag(name), *aliases, dest=name, help=_help(name), **how)


def _unrecognised(command: Command, word: str) -> str:
    known, word = [flag(name) for name in sorted(command.names)], word.partition("=")[0]
    near = difflib.get_close_matches(_FROM_LIBSVM.get(word, word), known, n=1, cutoff=0.75)
    hint = f"Did you mean {near[0]}? " if near and word.startswith("-") else ""
    return f"unrecognized argument {word}. {hint}See `kernelpipe {command.name} --help`."


def _shown(argument: str) -> str:
    return {"stored": "PATH", "out": "DIR", "job": "JOB.toml"}.get(argument, argument.upper())


def _help(name: str) -> str:
    default = getattr(DEFAULTS, name)
    if isinstance(default, list):
        default = ",".join(map(str, default)) or None
    shown = "" if default is None or default is False else f" (default: {default})"
    return f"{OPTIONS[name].metadata['description']}{shown}"
