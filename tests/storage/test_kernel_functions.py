"""A Gram store never outlives an edit of its kernel function, however few entries that changes."""

import subprocess
import sys
import threading
from types import ModuleType

import numpy as np
import pytest

from kernelpipe import InputError, KernelSVC, gram_matrix
from kernelpipe.storage.function_digest import function_digest

# The first column numbers the rows.
X = np.c_[np.arange(48.0), np.random.default_rng(0).normal(size=(48, 3))]
PRELUDE = """
import dataclasses, functools, numpy as np
def bumped(A, B, by):
    # No sampled row or column crosses these two entries.
    return A @ B.T + by * (A[:, :1] * B[:, 0] == 23 * 41)
"""
# Each has the number N somewhere within its reach.
SOURCES = {
    "constant": "def f(A, B): return bumped(A, B, N)",
    "slice": "def f(A, B): return bumped(A, B, len(np.arange(9)[:N]))",
    "set": "def f(A, B): return bumped(A, B, 3 in {N, 'a', 'b'})",
    "bytes": "def f(A, B): return bumped(A, B, int(b'N'))",
    "helper": "def g(): return N\ndef f(A, B): return bumped(A, B, g())",
    "recursion": "def g(n): return g(n - 1) if n else N\ndef f(A, B): return bumped(A, B, g(2))",
    "cache": "@functools.cache\ndef g(): return N\ndef f(A, B): return bumped(A, B, g())",
    "global": "W = {'w': np.array([N])}\nf = lambda A, B: bumped(A, B, W['w'][0])",
    "nested": "W = N\ndef f(A, B): return bumped(A, B, sum(W for _ in 'a'))",
    "closure": "f = (lambda by: lambda A, B: bumped(A, B, by))(N)",
    "default": "def f(A, B, *, by=N): return bumped(A, B, by)",
    "partial": "f = functools.partial(bumped, by=N)",
    "attribute": "def f(A, B): return bumped(A, B, f.by)\nf.by = N",
    "module": "m = type(np)('m')\nm.by = N\ndef f(A, B): return bumped(A, B, m.by)",
    "instance": "@dataclasses.dataclass\nclass K:\n by: int\n"
    " def __call__(self, A, B): return bumped(A, B, self.by)\nf = K(N)",
    "method": "class J:\n @property\n def by(self): return self.g()\n"
    " @staticmethod\n def g(): return N\n"
    "class K(J):\n def k(self, A, B): return bumped(A, B, self.by)\nf = K().k",
}


@pytest.fixture
def written(monkeypatch):
    def define(source, number):
        monkeypatch.setitem(sys.modules, "users_own", module := ModuleType("users_own"))
        exec(PRELUDE + source.replace("N", str(number)), vars(module))
        return module.f

    return define


@pytest.mark.parametrize("name", SOURCES)
def test_an_edit_is_refused_and_then_recomputed(written, tmp_path, name):
    first = gram_matrix(X, tmp_path, kernel=written(SOURCES[name], 3), tile=16)
    assert function_digest(written(SOURCES[name], 3)) == first.attrs["function"]
    edited = written(SOURCES[name], 4)
    with pytest.raises(InputError, match="overwrite"):
        gram_matrix(X, tmp_path, kernel=edited, tile=16)
    second = gram_matrix(X, tmp_path, kernel=edited, tile=16, overwrite=True)
    np.testing.assert_allclose(second[:], edited(X, X))
    assert first.attrs["identity"] != second.attrs["identity"]


def test_the_digest_is_the_same_in_another_process():
    program = PRELUDE + SOURCES["set"].replace("N", "3")
    program += "\nfrom kernelpipe.storage.function_digest import *\nprint(function_digest(f))"
    digests = {subprocess.check_output([sys.executable, "-c", program]) for _ in range(2)}
    assert len(digests) == 1


def test_a_function_with_changing_or_hidden_state_keeps_its_store(tmp_path):
    calls, lock, by = [], threading.Lock(), [0]

    def counting(A, B):
        calls.append(1)
        return A @ B.T

    def locking(A, B):
        with lock:
            return A @ B.T + by[0] * (A[:, :1] * B[:, 0] == 23 * 41)

    files = set()
    for function in (counting, counting, locking, locking):
        gram_matrix(X, tmp_path, kernel=function, tile=16)
        files.add((tmp_path / "c/0/0").stat().st_ino)
    assert len(files) == 1
    by[0] = 1
    with pytest.raises(InputError, match="overwrite"):
        gram_matrix(X, tmp_path, kernel=locking, tile=16)


def test_a_fit_refuses_a_store_that_differs_from_its_function_in_one_pair_of_entries(tmp_path):
    rows = np.arange(60.0)[:, None]

    def kernel_with(bump):
        return lambda A, B: np.exp(-np.abs(A - B.T)) + bump * (A * B.T == 23 * 37)

    store = gram_matrix(rows, tmp_path / "gram", kernel=kernel_with(0.0))
    with pytest.raises(InputError, match="edited"):
        KernelSVC(kernel=kernel_with(0.01)).fit(rows, np.arange(60) % 2, gram=store)
