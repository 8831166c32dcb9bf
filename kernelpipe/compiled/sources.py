"""A hash of all the source that can end up in this package's machine code."""

import hashlib
import re
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
# Parsing the modules in full would add a tenth of a second to every start.
_IMPORT = re.compile(r"^ *(?:lazy )?(?:from (\S+) )?import (\([^)]*\)|.*)", re.MULTILINE)


def source_stamp() -> str:
    """A hash of the modules with compiled code, and of all that they import, however indirectly.

    Numba copies the functions and constants of other modules into the code that uses them.
    """
    paths = {_name(path): path for path in PACKAGE.rglob("[!.]*.py")}
    # The top module holds only the public names, through which every module would be reached.
    del paths[PACKAGE.name]
    texts = {name: path.read_text("utf-8") for name, path in paths.items()}

    def imports(name: str) -> set[str]:
        return paths.keys() & _imported(texts[name], _name(paths[name].parent))

    waiting = {name for name in paths if "compiled" in texts[name] and __package__ in imports(name)}
    found: dict[str, str] = {}
    while waiting:
        name = waiting.pop()
        found[name] = texts[name]
        waiting |= imports(name) - found.keys()
    return hashlib.sha256("\0".join(map("\0".join, sorted(found.items()))).encode()).hexdigest()


def _name(path: Path) -> str:
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def _imported(text: str, package: str) -> Iterator[str]:
    """Every name in the text's import statements that might be a module's."""
    for origin, names in _IMPORT.findall(text):
        origin = resolve_name(origin, package)
        yield origin
        yield from (f"{origin}.{name}".lstrip(".") for name in re.findall(r"[\w.]+", names))
