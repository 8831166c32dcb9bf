"""What replaces a private file is private at every moment, and a killed writer's files go."""

import errno
import os
import resource
import stat
from pathlib import Path

import numpy as np
import pytest

from kernelpipe import KernelSVC, gram_matrix
from kernelpipe.cli.main import main
from kernelpipe.cli.parser import Command
from kernelpipe.storage.files import replacing
from kernelpipe.storage.locking import writing
from kernelpipe.storage.temporary import temporary_folder
from kernelpipe.storage.workspace import workspace
from pausing import COMMAND, crash

X = np.random.default_rng(0).normal(size=(40, 3))


@pytest.fixture(autouse=True)
def usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def modes(folder):
    return {mode(file) for file in folder.rglob("*") if file.is_file()}


def restrict(folder, to):
    for file in folder.rglob("*"):
        file.chmod(to | 0o110 if file.is_dir() else to)


@pytest.mark.parametrize("old", [0o600, 0o640, 0o664, 0o400, None])
def test_a_replacement_has_the_old_mode_before_its_first_byte(tmp_path, old):
    if old:
        (tmp_path / "out").touch()
        (tmp_path / "out").chmod(old)
    with replacing(tmp_path / "out") as file:
        assert modes(tmp_path) == {old or 0o644}
        file.write(b"rows")
    assert modes(tmp_path) == {old or 0o644}


def test_a_group_that_cannot_be_kept_gains_nothing(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    (tmp_path / "out").touch(0o640)
    monkeypatch.setattr(os, "chown", refuse)
    with replacing(tmp_path / "out"):
        pass
    assert modes(tmp_path) == {0o600}


def test_a_killed_predict_leaves_only_a_private_file_which_the_next_removes(command, flowers):
    command("train flowers.csv --target label --out model")
    line, folder = "predict model flowers.csv --out scored/out.csv", Path("scored")
    command(line)
    restrict(folder, 0o600)
    crash("*out.csv", 1, COMMAND.format(line=line))
    assert [mode(file) for file in folder.iterdir() if file.stat().st_size] == [0o600] * 2
    assert command(line).status == 0
    assert [(file.name, mode(file)) for file in folder.iterdir()] == [("out.csv", 0o600)]


def test_sweeping_spares_the_writer_of_another_file(tmp_path):
    with replacing(tmp_path / "a") as file, writing(tmp_path / "b"):
        file.write(b"whole")
    assert (tmp_path / "a").read_bytes() == b"whole"


@pytest.mark.parametrize(("old", "work_mode"), [(0o600, 0o700), (0o640, 0o750), (0o644, 0o755)])
def test_a_model_and_its_unfinished_work_stay_as_private_as_it_was(tmp_path, old, work_mode):
    KernelSVC().fit(X, X[:, 0] > 0).save(tmp_path)
    restrict(tmp_path, old)
    with workspace(tmp_path) as work:
        assert mode(work.path) == work_mode
        KernelSVC().fit(X, X[:, 1] > 0).save(tmp_path, overwrite=True)
        work.is_done = True
    assert modes(tmp_path) == {old} and len(list(tmp_path.iterdir())) == 2


def test_a_gram_store_stays_as_private_as_it_was(tmp_path):
    gram_matrix(X, tmp_path, tile=16)
    restrict(tmp_path, 0o600)
    gram_matrix(2 * X, tmp_path, tile=8, overwrite=True)
    assert modes(tmp_path) == {0o600} and mode(tmp_path / "c") == 0o700


def test_an_array_that_is_cut_short_names_the_cause_and_the_file(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError) as fault, replacing(tmp_path / "batch") as file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (25_000, limits[1]))
        try:
            np.save(file, np.zeros(160_000))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (fault.value.errno, fault.value.filename) == (errno.EFBIG, str(tmp_path / "batch"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("option", ["TMPDIR", "--out"])
def test_a_full_disk_is_named_with_the_option_that_moves_the_work(tmp_path, capsys, option):
    def fill(settings):
        with replacing(folder / "batch"):
            raise OSError(errno.ENOSPC, "No space left on device")

    with temporary_folder() as temporary:
        folder = temporary if option == "TMPDIR" else tmp_path
        assert main(["fill"], [Command("fill", "", [], {}, fill)]) == 1
    messages = capsys.readouterr().err
    assert "disk is full at /" in messages and str(folder) in messages and option in messages
