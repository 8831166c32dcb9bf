"""Paths and URLs behave alike, carry no secret, and have one writer."""

import os
import pickle
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import numpy as np
import pytest
from upath import UPath

from kernelpipe.cli.config import combine
from kernelpipe.errors import InputError
from kernelpipe.paths import is_url, located
from kernelpipe.settings import Settings
from kernelpipe.storage.chunks import DamagedChunk, read_chunk, write_chunk
from kernelpipe.storage.files import check_writable, make_folder, remove_tree, replacing
from kernelpipe.storage.locking import writing
from kernelpipe.storage.model import holds_model, read_model, save_model
from kernelpipe.storage.temporary import temporary_folder


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return located(tmp_path if request.param == "disk" else request.getfixturevalue("bucket")) / "a"


def test_a_failed_write_leaves_the_old_file(folder):
    make_folder(folder)
    with replacing(folder / "file") as file:
        file.write(b"old")
    with pytest.raises(KeyError), replacing(folder / "file") as file:
        file.write(b"half")
        raise KeyError
    assert [entry.read_bytes() for entry in folder.iterdir()] == [b"old"]
    for _ in range(2):
        remove_tree(folder)
    assert not folder.exists()


def test_a_chunk_comes_back_or_is_called_missing(folder):
    values = np.arange(6.0).reshape(2, 3)
    make_folder(folder)
    write_chunk(folder / "0", values)
    np.testing.assert_array_equal(read_chunk(folder / "0", values.dtype, (2, 3)), values)
    with pytest.raises(DamagedChunk, match="missing"):
        read_chunk(folder / "1", values.dtype, (2, 3))


def test_a_model_is_saved_and_replaced(folder):
    for value in (1, 2):
        save_model(str(folder), {}, {"w": np.full(9, value)}, identity=str(value), overwrite=True)
    assert holds_model(str(folder), "2") and read_model(str(folder))[1]["w"][0] == 2
    assert len(list(folder.iterdir())) == 2
    with pytest.raises(InputError, match="something other"):
        save_model(folder.parent, {}, {}, identity="3", overwrite=True)


def test_a_listing_shows_what_another_client_wrote_since(bucket):
    folder = located(bucket) / "a"
    (folder / "mine").write_bytes(b"1")
    assert len(list(folder.iterdir())) == 1
    boto3.client("s3").put_object(Bucket=folder.drive, Key="a/theirs", Body=b"2")
    assert (folder / "theirs").exists() and len(list(folder.iterdir())) == 2


def test_a_used_url_is_pickled_without_its_keys(bucket):
    path = located(bucket) / "file"
    path.write_bytes(b"1")
    raw = pickle.dumps(path)
    assert os.environ["AWS_SECRET_ACCESS_KEY"].encode() not in raw
    assert pickle.loads(raw).read_bytes() == b"1"


@pytest.mark.parametrize(
    "url",
    [
        "ftp://me:hunter2@127.0.0.1/a.csv",
        "s3://key:hunter2/more@bucket/a.csv",
        "https://hunter2@127.0.0.1/a.csv",
        "https://127.0.0.1/a.csv?X-Amz-Signature=hunter2",
        UPath("s3://bucket/a.csv", secret="hunter2"),
    ],
    ids=["password", "key", "token", "signed", "options"],
)
def test_a_url_with_a_secret_is_refused_without_repeating_it(url):
    with pytest.raises(InputError, match="environment") as refusal:
        Settings(data=url)
    assert "hunter2" not in str(refusal.value)


def test_an_unusable_url_is_explained(s3_server, monkeypatch):
    with pytest.raises(InputError, match="no protocol s4"):
        located("s4://bucket/a")
    with pytest.raises(InputError, match="one file or folder"):
        remove_tree("s3://bucket/out*")
    with pytest.raises(InputError, match='bucket "absent"'):
        check_writable("s3://absent/a")

    def uninstalled(protocol):
        raise ImportError

    monkeypatch.setattr("fsspec.get_filesystem_class", uninstalled)
    with pytest.raises(InputError, match=r"kernelpipe\[s3\]"):
        located("s3://bucket/a")


def test_a_url_survives_pathlib_and_a_file_url_is_local(tmp_path):
    assert str(located(Path("s3://bucket/a"))) == "s3://bucket/a"
    assert located(tmp_path.as_uri()) == located(Path(tmp_path.as_uri())) == tmp_path
    assert is_url("s3://bucket/a") and not is_url("a/b:c")


def test_a_job_file_at_a_url_names_files_beside_it(bucket):
    (located(bucket) / "jobs/a.toml").write_text('data = "in/a.csv"\nout = "/results"')
    settings = combine(f"{bucket}/jobs/a.toml", {})
    assert (str(settings.data), settings.out) == (f"{bucket}/jobs/in/a.csv", Path("/results"))


def test_a_second_writer_is_refused_by_any_name_and_no_litter_stays(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "new/deep")
    with writing(tmp_path / "new/deep/out"), ThreadPoolExecutor() as other:
        with writing(tmp_path / "new/deep/out"), writing(tmp_path / "new/deep/beside"):
            pass
        second = other.submit(save_model, tmp_path / "link/out", {}, {}, identity="a")
        with pytest.raises(InputError, match="Another job"):
            second.result()
    assert [entry.name for entry in tmp_path.iterdir()] == ["link"]


def test_a_killed_writer_leaves_no_lock_taken(tmp_path):
    script = "from kernelpipe.storage.locking import writing\nwith writing('out'): input('held\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as first:
        first.stdout.readline()
        with pytest.raises(InputError, match="Another job"), writing(tmp_path / "out"):
            pass
        first.kill()
    with writing(tmp_path / "out"):
        pass
    assert not list(tmp_path.iterdir())


def test_a_temporary_folder_is_swept_once_its_process_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    program = "import os\nfrom kernelpipe.storage.temporary import temporary_folder\n"
    program += (
        "with temporary_folder() as folder: (folder / 'rows').touch(); os.kill(os.getpid(), 9)"
    )
    (tmp_path / "kernelpipe-mine").mkdir()
    with temporary_folder() as live:
        subprocess.run([sys.executable, "-c", program], check=False)
        assert len(list(tmp_path.glob("*/rows"))) == 1 and live.exists()
        with temporary_folder():
            assert not list(tmp_path.glob("*/rows")) and live.exists()
    assert [path.name for path in tmp_path.iterdir()] == ["kernelpipe-mine"]
