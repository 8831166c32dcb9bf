"""A digest of a kernel function: its code, and all the code and values that it can reach.

It errs on the side of differing. An equal digest lets a store be reused after a check of a sample,
whereas a different one only means that every stored entry is compared.
"""

import dis
import hashlib
import inspect
import os
import pickle
import site
import sys
import sysconfig
import uuid
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def function_digest(function: Any) -> str:
    """The same for the same function in any process. Random if what it reaches is not known."""
    digest = hashlib.sha256()
    try:
        _Describer(SimpleNamespace(write=digest.update)).dump(function)
    except Exception:  # An object may raise anything when it cannot be pickled.
        return uuid.uuid4().hex
    return digest.hexdigest()


class _Describer(pickle.Pickler):
    """Pickles values as usual, but describes the content of what pickle would only name."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=5)
        # Without a memo, equal values give equal bytes whether or not they are one object.
        self.fast = True
        self.seen: dict[int, tuple[int, Any]] = {}

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, FunctionType | ModuleType | type):
            if id(value) in self.seen:
                return "seen", self.seen[id(value)][0]
            self.seen[id(value)] = len(self.seen), value
        match value:
            case str() | bytes() | int() | float() | tuple() | list() | dict() | None:
                return None
            case FunctionType():
                return _function(value)
            case CodeType():
                return _code(value)
            case ModuleType():
                return value.__name__, _stamp(value) or _members(value)
            case type():
                return _class(value)
            case BuiltinFunctionType():
                return value.__qualname__, value.__self__
            case property():
                return "property", value.fget
            case set() | frozenset():
                return "set", sorted(value, key=repr)
        # Such as Numba's functions, static methods, and those of functools.cache.
        is_wrapper = inspect.getattr_static(value, "__wrapped__", None) is not None
        if is_wrapper and _stamp(sys.modules.get(type(value).__module__)):
            return type(value), value.__wrapped__
        return None


def _function(function: FunctionType) -> Any:
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    values = function.__defaults__, function.__kwdefaults__, cells, vars(function)
    code, scope = function.__code__, function.__globals__
    if stamp := _stamp(sys.modules.get(scope.get("__name__", ""))):
        return code.co_qualname, stamp, values
    return code, values, {name: scope[name] for name in _global_names(code) if name in scope}


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME" or instruction.argval in ("globals", "eval"):
            raise pickle.PicklingError("What the function uses is only known when it runs.")
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _code(code: CodeType) -> Any:
    """The code without its file name and line numbers, so that a function may move."""
    names = code.co_names, code.co_varnames, code.co_freevars
    return code.co_code, code.co_consts, code.co_exceptiontable, names


def _class(kind: type) -> Any:
    stamp = _stamp(sys.modules.get(kind.__module__))
    return kind.__qualname__, stamp or (kind.__bases__, _members(kind))


def _members(holder: type | ModuleType) -> dict[str, Any]:
    """The members that the author defined, without those that Python adds."""
    return {
        name: value
        for name, value in vars(holder).items()
        if not name.startswith(("__annotate", "__replace__", "_abc_"))
        and (not name.startswith("__") or inspect.isfunction(value) or name == "__call__")
    }


def _stamp(module: ModuleType | None) -> Any:
    """A stamp for an installed or compiled module, which changes if it is installed again.

    None for the user's own source, which has to be read.
    """
    if module is None:
        return None
    file = vars(module).get("__file__")
    if file is None:
        return sys.version if module.__name__ in sys.builtin_module_names else None
    is_opaque = file.startswith(_INSTALLED) or file.endswith(".so")
    return (module.__name__, os.stat(file).st_mtime_ns) if is_opaque else None
