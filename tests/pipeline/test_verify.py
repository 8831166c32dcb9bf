"""`verify` passes what is sound, and names what is not."""

import json
from pathlib import Path

import numpy as np
import pytest
import zarr
from sklearn.svm import SVC

from kernelpipe import KernelSVC, gram_matrix
from kernelpipe.paths import located
from kernelpipe.storage.model import read_model, save_model

GRAM = "gram flowers.csv --target label --tile 100"
TRAIN = "train flowers.csv --target label --out model"


@pytest.mark.parametrize("options", ["", "--dtype float32", "--layout upper", "--kernel poly"])
def test_a_sound_store_passes_and_says_what_needs_the_data(command, flowers, options):
    command(f"{GRAM} --out gram {options}")
    alone, full = command("verify gram"), command("verify gram --data flowers.csv")
    assert (alone.status, alone.record["sampled"]) == (0, 0) and "--data" in alone.messages
    assert (full.status, full.record["unchecked"]) == (0, [])
    assert full.record["sampled"] == 256 * full.record["tiles"]


@pytest.mark.parametrize("where", ["disk", "s3"])
def test_every_damaged_tile_is_named_and_only_those_are_redone(command, flowers, request, where):
    store = "gram" if where == "disk" else f"{request.getfixturevalue('bucket')}/gram"
    command(f"{GRAM} --out {store}")
    lost, short, flipped = (located(store) / "c" / name for name in ("0/1", "2/2", "3/0"))
    lost.unlink()
    short.write_bytes(short.read_bytes()[:-1])
    raw = flipped.read_bytes()
    flipped.write_bytes(bytes([raw[0] ^ 1]) + raw[1:])
    found = command(f"verify {store}")
    assert (found.status, found.record["bad_tiles"]) == (1, [[0, 1], [2, 2], [3, 0]])
    for words in ("(0, 1) is missing", "(2, 2) has the wrong size", "(3, 0) fails its checksum"):
        assert words in found.messages
    assert command(f"{GRAM} --out {store}").record["computed"] == 3
    assert command(f"verify {store} --data flowers.csv").status == 0


def test_wrong_entries_under_a_right_checksum_are_found_by_workers(command, flowers):
    command(f"{GRAM} --out gram")
    zarr.open_array("gram")[300:, 100:200] += 1e-6
    assert command("verify gram").status == 0
    found = command("verify gram --data flowers.csv --workers 1")
    assert (found.status, found.record["bad_tiles"]) == (1, [[3, 1]])
    assert found.record["max_error"] == pytest.approx(1e-6)


def test_a_rectangular_store_needs_both_of_its_files(command, flowers, write_csv):
    rows, labels = flowers
    write_csv("new.csv", rows[:30] + 1, labels[:30])
    command(f"{GRAM} --against new.csv --out gram")
    half = command("verify gram --data flowers.csv")
    assert half.status == 0 and "--against" in half.record["unchecked"][0]
    whole = command("verify gram --data flowers.csv --against new.csv")
    assert whole.status == 0 and whole.record["sampled"]
    write_csv("new.csv", rows[:30] + 2, labels[:30])
    edited = command("verify gram --data flowers.csv --against new.csv")
    assert edited.status == 1 and "new.csv" in edited.record["faults"][0]


def test_an_unfinished_store_is_a_fault_and_a_functions_is_not_sampled(command, flowers):
    gram_matrix(flowers[0], "gram", kernel=np.inner)
    assert "function" in command("verify gram --data flowers.csv").record["unchecked"][0]
    manifest = json.loads(Path("gram/zarr.json").read_text())
    manifest["attributes"]["complete"] = False
    Path("gram/zarr.json").write_text(json.dumps(manifest))
    assert "incomplete" in command("verify gram").record["faults"][0]


def test_a_sound_model_has_libsvms_objective(command, flowers, write_csv):
    rows, labels = flowers[0][:, [0, 3]], flowers[1] == "rose"
    write_csv("two.csv", rows, labels)
    KernelSVC(gamma=0.5, class_weight={True: 3}).fit(rows, labels).save("model")
    peer = SVC(gamma=0.5, class_weight={True: 3}, tol=1e-6).fit(rows, labels)
    beta, vectors = peer.dual_coef_[0], peer.support_vectors_
    K = np.exp(-0.5 * ((vectors[:, None] - vectors) ** 2).sum(axis=2))
    found = command("verify model --data two.csv --target label")
    assert found.status == 0 and found.record["kkt_gap"] <= 1e-3
    assert found.record["objective"] == pytest.approx(beta @ K @ beta / 2 - abs(beta).sum(), 1e-4)


@pytest.mark.parametrize(
    ("array", "change", "fault"),
    [
        ("intercepts", lambda b: b + 0.01, "intercept"),
        ("coefficients_data", lambda beta: beta * 1.01, "box"),
        ("coefficients_data", lambda beta: np.r_[beta[0] / 2, beta[1:]], "sum"),
        ("coefficients_data", lambda beta: beta * 0.9, "gap"),
    ],
)
def test_a_tampered_model_is_a_fault(command, flowers, array, change, fault):
    command(f"{TRAIN} --class-weight balanced")
    assert command("verify model --data flowers.csv").status == 0
    meta, arrays = read_model("model")
    save_model("changed", meta, arrays | {array: change(arrays[array])}, identity="changed")
    found = command("verify changed --data flowers.csv")
    assert found.status == 1 and any(fault in line for line in found.record["faults"])


def test_other_rows_other_labels_and_a_damaged_archive_are_faults(command, flowers, write_csv):
    rows, labels = flowers
    command(TRAIN)
    write_csv("reversed.csv", rows[::-1], labels[::-1])
    write_csv("relabelled.csv", rows, np.roll(labels, 1))
    write_csv("unknown.csv", rows, [*labels[1:], "daisy"])
    for name in ("reversed", "relabelled", "unknown"):
        assert command(f"verify model --data {name}.csv").status == 1
    [archive] = Path("model").glob("*.npz")
    archive.write_bytes(archive.read_bytes()[:-100])
    assert "damaged" in command("verify model --data flowers.csv").record["faults"][0]


def test_what_cannot_be_verified_is_said(command, flowers):
    command(TRAIN)
    command("train flowers.csv --target label --no-refine --out rough")
    assert "Nyström" in command("verify rough").record["unchecked"][0]
    for line, words in (("model", "--data"), ("absent", "does not exist"), ("", "PATH")):
        refused = command(f"verify {line}")
        assert refused.status == 2 and words in refused.messages


def test_a_precomputed_model_is_checked_against_its_store(command, flowers, write_csv):
    rows, labels = flowers
    for name, gamma in (("sound", 1e-4), ("other", 3e-4)):
        gram_matrix(rows, f"{name}.zarr", gamma=gamma)
    KernelSVC(kernel="precomputed").fit("sound.zarr", labels).save("model")
    line = "verify model --data flowers.csv --target label"
    assert "--gram" in command(line).messages
    found = command(f"{line} --gram sound.zarr")
    assert found.status == 0 and found.record["kkt_gap"] <= 1e-3
    assert command(f"{line} --gram other.zarr").status == 1
    write_csv("flowers.csv", rows, labels[::-1])
    assert command(f"{line} --gram sound.zarr").status == 1
