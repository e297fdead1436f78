"""The cache of compiled kernels, when it is damaged or raced for."""

import errno
import os

import pytest
from helpers import CALL, assert_same_results, book, command, run

import riskengine
from riskengine.backends.cache import build_once


def writing(content):
    return lambda source, output: output.write_bytes(content)


def test_halved_kernels_are_compiled_again(device, tmp_path):
    book(CALL).to_csv(path := tmp_path / "book.csv", index=False)
    own = os.environ | {"RISKENGINE_CACHE": str(tmp_path / "cache")}
    line = ["run", path, "--out", tmp_path / "run", "--overwrite", "--device", device]
    assert command(*line, env=own).returncode == 0
    for binary in (tmp_path / "cache").glob("*.so" if device == "cpu" else "*.cubin"):
        os.truncate(binary, binary.stat().st_size // 2)
    (tmp_path / "run/parts/shard-00000.json").unlink()
    done = command("resume", tmp_path / "run", env=own)
    assert done.returncode == 0, done.stderr
    result = riskengine.load_run(tmp_path / "run")
    assert [message[:15] for message in result.summary["warnings"]] == ["Damaged kernels"]
    assert_same_results(run(path, tmp_path / "whole", device), result)


@pytest.mark.parametrize("damage", [lambda whole: b"", lambda whole: b"F" + whole[1:]])
def test_only_a_damaged_binary_is_built_again(damage, tmp_path):
    binary = build_once(tmp_path / "kernel.so", "", writing(b"first"))
    assert build_once(binary, "", writing(b"second")).read_bytes().startswith(b"first")
    binary.write_bytes(damage(binary.read_bytes()))
    assert build_once(binary, "", writing(b"third")).read_bytes().startswith(b"third")


@pytest.mark.parametrize("hard_links", [True, False])
def test_the_loser_of_a_race_leaves_the_winner_s_file(hard_links, tmp_path, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EPERM, "no hard links here")

    def lose(source, output):
        build_once(tmp_path / "kernel.so", "", writing(b"winner"))
        output.write_bytes(b"loser")

    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    assert build_once(tmp_path / "kernel.so", "", lose).read_bytes().startswith(b"winner")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["kernel.cpp", "kernel.so"]
