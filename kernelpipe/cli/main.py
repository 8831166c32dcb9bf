"""Run one command: its messages, its result, its signals and its exit status."""

import json
import logging
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, redirect_stdout, suppress
from pathlib import Path
from typing import NoReturn
lazy from tempfile import gettempdir

from kernelpipe.cli.commands import COMMANDS
from kernelpipe.cli.config import combine
from kernelpipe.cli.parser import Command, parse
from kernelpipe.errors import DISK_FULL, InputError
from kernelpipe.logs import log
from kernelpipe.pipeline import Record

DONE, FAILED, BAD_INPUT, STOPPED_SHORT = range(4)

# Object stores' clients, whose errors, such as having no credentials, are not OSErrors.
_DRIVERS = ("botocore.", "aiobotocore.", "aiohttp.", "gcsfs.", "google.auth.", "azure.")


class Terminated(KeyboardInterrupt):
    """SIGTERM, made to unwind as Ctrl-C does, so that whatever was started is stopped."""


def main(argv: Sequence[str] | None = None, commands: Sequence[Command] = COMMANDS) -> int:
    """The exit status of the command that argv names."""
    command, flags = parse(commands, sys.argv[1:] if argv is None else argv)
    as_json, config = flags.pop("json"), flags.pop("config", flags.get("job"))
    handler = logging.StreamHandler(sys.stderr)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    earlier = signal.signal(signal.SIGTERM, _terminate)
    try:
        return _finish(command.action(combine(config, flags, command.names)), as_json)
    except InputError as error:
        log.error("Error: %s", error)
        return BAD_INPUT
    except MemoryError:
        log.error("Failed: out of memory. Set a lower --memory-limit, or use fewer rows.")
        return FAILED
    except Exception as error:
        if not isinstance(error, OSError) and not type(error).__module__.startswith(_DRIVERS):
            raise
        log.error("Failed: %s", _explained(error))
        return FAILED
    except KeyboardInterrupt as stop:
        log.error("Stopped.")
        return 128 + (signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, earlier)
        log.removeHandler(handler)
        log.propagate = True


def _finish(result: Record | AbstractContextManager[Record], as_json: bool) -> int:
    if not isinstance(result, dict):
        with result as record, suppress(KeyboardInterrupt):
            _finish(record, as_json)
            # Prefect prints its own faults, and standard output is for the record alone.
            with redirect_stdout(sys.stderr):
                threading.Event().wait()
        return DONE
    if as_json:
        print(json.dumps(result, allow_nan=False), flush=True)
    if result.get("stopped_short"):
        log.warning("The model is saved, and marked as unfinished. %s", result["cause"])
        return STOPPED_SHORT
    return FAILED if result.get("faults") else DONE


def _explained(error: Exception) -> str:
    if not isinstance(error, OSError):
        return f"{error}. Check the store's credentials and endpoint, here and on every worker."
    if error.errno in DISK_FULL:
        return f"the disk is full{_full_disk(error)}, and run the same job again: it resumes."
    if type(error) is OSError and type(error.__cause__).__module__.startswith(_DRIVERS):
        return (
            f"{error.__cause__}. If the object store is only busy or down, run the same job "
            "again: it resumes."
        )
    return str(error)


def _full_disk(error: OSError) -> str:
    if not isinstance(error.filename, str):
        return f" ({error}). Free some space"
    file = Path(error.filename).resolve()
    disk = next(folder for folder in file.parents if folder.is_mount())
    is_temporary = str(file).startswith(str(Path(gettempdir()).resolve() / "kernelpipe-"))
    option = "TMPDIR" if is_temporary else "--out"
    return f" at {disk} ({error}). Free some space there or give {option} another disk"


def _terminate(*_: object) -> NoReturn:
    raise Terminated
