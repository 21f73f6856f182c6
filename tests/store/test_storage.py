import os
import random
import stat
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from shotmill import ShotmillError
from shotmill.formats.atomic import atomic_file, atomic_folder, remove_drafts, write_file
from shotmill.store import storage

DATASET = xr.Dataset(
    {
        "seconds": (("case", "sample"), [[1.5, np.nan], [2.0, 3.0]]),
        "unknown": ("case", [np.nan, np.nan]),
        "failure": ("case", np.array(["", "é"], object)),
    },
    attrs={"parameters": [{"n": 1}, {"n": 2.5}]},
)


def test_a_dataset_reads_back_here_and_in_plain_xarray(tmp_path):
    storage.write_dataset(tmp_path / "group", DATASET)
    xr.testing.assert_identical(storage.read_dataset(tmp_path / "group"), DATASET)
    for consolidated in (None, False):
        xr.testing.assert_equal(
            xr.open_zarr(tmp_path / "group", consolidated=consolidated), DATASET
        )


def test_a_dataset_without_checksums_is_read(tmp_path):
    DATASET.to_zarr(tmp_path, consolidated=False)
    xr.testing.assert_identical(storage.read_dataset(tmp_path), DATASET)


def test_any_damage_to_a_dataset_is_harmless_or_named(tmp_path):
    storage.write_dataset(tmp_path, DATASET)
    rng = random.Random(0)
    for file in [each for each in tmp_path.rglob("*") if each.is_file()]:
        whole = file.read_bytes()
        flips = [(rng.randrange(len(whole)), 1 << rng.randrange(8)) for _ in range(20)]
        flipped = [whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :] for at, bit in flips]
        for content in (None, b"", whole[:-1], *flipped):
            file.unlink() if content is None else file.write_bytes(content)
            try:
                found = storage.read_dataset(tmp_path)
            except storage.DamagedStoreError as error:
                found = error
            assert str(file) in str(found) or found.identical(DATASET)
        file.write_bytes(whole)


@pytest.mark.parametrize("url", ["memory://bucket/r.zarr", "s3://b/r", "zip::https://host/r.zip"])
def test_a_url_is_refused_by_name(url):
    with pytest.raises(ShotmillError, match=f"^{url} is a URL"):
        storage.store_path(url)
    with pytest.raises(ShotmillError, match=f"^{url} is a URL"):
        storage.store_path(Path(url))


def test_a_failed_write_leaves_the_old_content_and_no_draft(tmp_path):
    write_file(file := tmp_path / "a", b"old")
    for writer in (atomic_file(file), atomic_folder(tmp_path / "b")):
        with pytest.raises(KeyboardInterrupt), writer:
            raise KeyboardInterrupt
    with pytest.raises(ShotmillError, match="a/b cannot be written"):
        write_file(file / "b", b"")
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"a": b"old"}


def test_a_replaced_file_keeps_its_links_and_permissions(tmp_path):
    write_file(file := tmp_path / "a", b"old")
    file.chmod(0o600)
    (tmp_path / "link").symlink_to(file)
    write_file(tmp_path / "link", b"new")
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (b"new", 0o600)


def test_content_is_flushed_before_it_appears_and_its_folder_after(tmp_path, monkeypatch):
    file, flushes = tmp_path / "a", []
    monkeypatch.setattr(os, "fsync", lambda fd: flushes.append((os.fstat(fd), file.exists())))
    write_file(file, b"new")
    assert [(each.st_ino, appeared) for each, appeared in flushes] == [
        (file.stat().st_ino, False),
        (tmp_path.stat().st_ino, True),
    ]
    assert flushes[0][0].st_size == 3


def test_only_our_own_drafts_are_removed(tmp_path):
    theirs = [tmp_path / "thesis.pdf.partial", tmp_path / ".shotmill-draft-notes"]
    for file in theirs:
        file.touch()
    abandoned = atomic_folder(tmp_path / "a")
    abandoned.__enter__()
    with storage.locked(tmp_path, tmp_path.with_suffix(".lock")):
        remove_drafts(tmp_path)
    assert sorted(tmp_path.iterdir()) == sorted(theirs)
