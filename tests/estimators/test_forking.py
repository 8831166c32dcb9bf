"""A child that is forked while another thread predicts."""

import subprocess
import sys

PROGRAM = """
import os, signal, threading, time
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from threadpoolctl import threadpool_info
from kernelpipe import KernelSVC, threads
from kernelpipe.kernels.operators.interface import EntryCount

X = np.random.default_rng(0).normal(size=(300, 4))
model = KernelSVC().fit(X, X[:, 0] > 0)
expected, limits = model.predict(X), threadpool_info()

def child_works():
    if not (child := os.fork()):
        signal.alarm(60)
        with global_compiler_lock:
            os._exit(int((model.predict(X) != expected).any() or threadpool_info() != limits))
    return os.waitpid(child, 0)[1] == 0

def hold(lock, held):
    with threads.using(1), lock:
        held.set()
        time.sleep(0.1)

for lock in (threads._blas.lock, EntryCount._lock, global_compiler_lock):
    thread = threading.Thread(target=hold, args=(lock, held := threading.Event()))
    thread.start()
    held.wait()
    assert child_works()
    thread.join()

def predict():
    while not done.is_set():
        model.predict(X)

done = threading.Event()
threading.Thread(target=predict).start()
try:
    assert all(child_works() for _ in range(20))
finally:
    done.set()
"""


def test_the_child_predicts_and_has_its_blas_threads_back():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
