"""A store that fails, denies a deletion or changes under a reader is not mistaken for bad input."""

from contextlib import contextmanager
from itertools import count

import numpy as np
import pandas as pd
import pytest
from aiobotocore.client import AioBaseClient
from botocore.exceptions import ClientError
from sklearn.metrics.pairwise import rbf_kernel

from kernelpipe import InputError, KernelSVC, gram_matrix, load_model, open_gram
from kernelpipe.paths import is_file, located
from kernelpipe.pipeline.run_folders import RunFolder, promote
from kernelpipe.storage.files import check_writable
from kernelpipe.storage.manifest import Format

X = np.random.default_rng(0).normal(size=(40, 3))


@contextmanager
def intercepted(answer):
    """S3's answer to each call is answer(operation), after any retries, unless that is None."""
    real = AioBaseClient._make_api_call

    async def call(client, operation, parameters):
        return answer(operation) or await real(client, operation, parameters)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(AioBaseClient, "_make_api_call", call)
        yield


def fault(code, operation):
    return ClientError({"Error": {"Code": code, "Message": "Try again"}}, operation)


def each_call_failing(code, action):
    """What the action gives or raises when its first call to S3 fails, then its second, etc."""
    for failing in count():
        calls = count()

        def answer(operation, calls=calls, failing=failing):
            if next(calls) == failing:
                raise fault(code, operation)

        with intercepted(answer):
            try:
                yield action()
            except OSError as error:
                yield error
        if next(calls) <= failing:
            return


@pytest.mark.parametrize("code", ["503", "InternalError"])
def test_one_failed_call_is_never_taken_for_damage_or_absence(bucket, code):
    model = KernelSVC().fit(X, X[:, 0] > 0)
    model.save(f"{bucket}/model")

    def action():
        check_writable(f"{bucket}/other")
        assert is_file(located(bucket) / "model/model.json")
        return load_model(f"{bucket}/model")

    *failed, loaded = each_call_failing(code, action)
    assert any(isinstance(outcome, OSError) for outcome in failed)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


def test_a_failing_store_ends_a_command_with_status_1(bucket, command, flowers):
    def answer(operation):
        raise fault("ServiceUnavailable", operation)

    with intercepted(answer):
        failed = command(f"train flowers.csv --target label --out {bucket}/model")
    assert failed.status == 1 and "ServiceUnavailable" in failed.messages


def test_a_store_is_not_replaced_while_an_old_tile_remains(bucket):
    def deny(operation):
        return {"Errors": [{"Code": "AccessDenied"}]} if operation == "DeleteObjects" else None

    path = f"{bucket}/gram"
    gram_matrix(X, path, gamma=1, tile=20)
    with intercepted(deny):
        for _ in range(2):
            with pytest.raises(PermissionError, match="could not all be deleted"):
                gram_matrix(X, path, gamma=2, tile=20, overwrite=True)
        with pytest.raises(InputError, match="incomplete"):
            open_gram(path)
        gram_matrix(X, f"{bucket}/new", gamma=2, tile=20)
    store = gram_matrix(X, path, gamma=2, tile=20, overwrite=True)
    np.testing.assert_allclose(store[:], rbf_kernel(X, gamma=2))


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_model_that_is_replaced_while_it_loads_is_the_new_one(
    request, tmp_path, monkeypatch, place
):
    path = located(tmp_path if place == "disk" else request.getfixturevalue("bucket")) / "model"
    first, *later = (KernelSVC().fit(X, X[:, column] > 0) for column in range(3))
    first.save(path)
    read, waiting = Format.read, list(later)

    def read_then_replace(kind, folder):
        record = read(kind, folder)
        if waiting:
            waiting.pop(0).save(path, overwrite=True)
        return record

    monkeypatch.setattr(Format, "read", read_then_replace)
    np.testing.assert_array_equal(load_model(path).predict(X), later[-1].predict(X))


def test_a_run_folder_loads_as_its_promoted_model(tmp_path):
    runs = [RunFolder(tmp_path, digit * 12) for digit in "01"]
    models = [KernelSVC().fit(X, X[:, column] > 0) for column in range(2)]
    for run, model in zip(runs, models, strict=True):
        model.save(run.model)
    with pytest.raises(InputError, match="promoted"):
        load_model(tmp_path)
    promote(runs[0])
    for path, model in zip([str(tmp_path), runs[1].path], models, strict=True):
        np.testing.assert_array_equal(load_model(path).predict(X), model.predict(X))


def test_no_failed_call_of_a_prediction_is_called_bad_input(bucket, command):
    frame = pd.DataFrame(X, columns=list("abc"))
    KernelSVC().fit(frame, X[:, 0] > 0).save("model")
    (located(bucket) / "rows.parquet").write_bytes(frame.to_parquet())
    line = f"predict model {bucket}/rows.parquet --no-target --out {bucket}/out.csv"
    *failed, last = each_call_failing("503", lambda: command(line))
    assert [each.messages for each in failed if each.status == 2] == [] and last.status == 0
