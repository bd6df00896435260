"""Kernels are compiled once, and again only when a kept build would be wrong."""

import pytest

from oneshot_fl.models.kernels.library import _build


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Builds a function that returns `value`. Gives its answer, and the compilations so far."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    source, compiler, calls = tmp_path / "answer.c", tmp_path / "cc", tmp_path / "calls"
    compiler.write_text(f'#!/bin/sh\necho "$@" >> "{calls}"\nexec cc "$@"\n')
    compiler.chmod(0o755)

    def run(value, *flags):
        source.write_text(f"int answer(void) {{ return {value}; }}")
        library = _build([str(compiler), "-shared", *flags], [source])
        return library.answer(), calls.read_text().count("-shared")

    return run


def test_a_build_is_kept_until_its_source_or_flags_change(build):
    assert [build(1), build(1), build(2), build(1)] == [(1, 1), (1, 1), (2, 2), (1, 2)]
    assert [build("X", "-DX=3"), build("X", "-DX=4")] == [(3, 3), (4, 4)]


def test_an_emptied_build_is_replaced(build, tmp_path):
    build(1)
    (kept,) = tmp_path.glob("cache/oneshot-fl/*")
    kept.write_bytes(b"")
    assert [build(1), build(1)] == [(1, 2), (1, 2)]


def test_without_a_cache_each_call_compiles(build, tmp_path):
    (tmp_path / "cache").write_text("a file, so that no folder can be made here")
    assert [build(1), build(1)] == [(1, 1), (1, 2)]
