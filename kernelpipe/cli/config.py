"""Merge a job file's settings with the flags, which take precedence."""

import difflib
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from kernelpipe.errors import InputError
from kernelpipe.paths import located
from kernelpipe.settings import ALIASES, GRIDS, OPTIONS, Settings, converted, from_folder
lazy from kernelpipe.pipeline.commands.outputs import refuse_inputs

# Mutually exclusive settings. A flag for one side overrides the file's value for the other.
_EXCLUSIVE = [
    ({"target"}, {"no_target"}),
    ({"group"}, {"time"}),
    ({"scheduler"}, {"workers", "threads"}),
]


def combine(
    config: Path | str | None, flags: Mapping[str, Any], taken: Collection[str] = ()
) -> Settings:
    """The job file's settings, overridden by the flags. `taken` names the command's settings."""
    from_file = _read_config(located(config), taken) if config else {}
    for one, other in _EXCLUSIVE + [pair[::-1] for pair in _EXCLUSIVE]:
        if one & flags.keys():
            from_file = {name: value for name, value in from_file.items() if name not in other}
    settings = Settings(**{**from_file, **flags})
    object.__setattr__(settings, "_named", {*from_file, *flags})
    if config and settings.out and "model" in taken:  # The commands that write a plain file.
        refuse_inputs(settings.out, [located(config)])
    if "task" in taken:
        settings.check_task()
    return settings


def _read_config(path: Path, taken: Collection[str]) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        cause = error.strerror or type(error).__name__
        raise InputError(f"Cannot read {path}: {cause}. Check the job file's path.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct the file.") from error
    values = {}
    for key, given in table.items():
        name = "from_model" if key == "from" else key
        if name not in OPTIONS:
            near = difflib.get_close_matches("C" if name == "c" else name, OPTIONS, n=1)
            cure = f'Did you mean "{near[0]}"?' if near else "The keys are the options' names."
            raise InputError(f'{path}: there is no setting "{name}". {cure}')
        place, name = f"{path}: {key}", ALIASES[name] if ALIASES.get(name) in taken else name
        if name in GRIDS and isinstance(given, list) and taken and name not in taken:
            continue  # This is a grid for `tune`, and the current command has no such setting.
        values[name] = from_folder(path.parent, converted(name, given, place))
    return values
