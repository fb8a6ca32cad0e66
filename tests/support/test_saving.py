"""Files are replaced whole, and keep who may read them."""

import os
import stat

import pytest

from loglin_core.support.lines import replacing

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o400])
def test_the_temporary_file_is_never_more_open_than_its_target(write, mode):
    (path := write("earlier")).chmod(mode)
    with replacing(path) as file:
        file.write(b"later")
        assert mode_of(file.name) & ~mode == 0
    assert (mode_of(path), path.read_text()) == (mode, "later")


def test_a_new_file_has_the_usual_mode(write, tmp_path):
    with replacing(tmp_path / "new") as file:
        file.write(b"text")
    assert mode_of(tmp_path / "new") == mode_of(write("any other"))


@pytest.mark.parametrize("flag", ["--validation", "--templates"])
def test_the_command_saves_over_none_of_its_inputs(run, write, flag):
    other = write("word[0]\n" if flag == "--templates" else "a O\n", "other")
    error = run("train", "crf", write("a O\nb B\n"), flag, other, "-o", other, status=2)
    assert "would overwrite" in error


def test_an_output_that_is_no_regular_file_is_refused_before_training(run, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "cannot save to pipe" in run("train", "crf", "absent", "-o", "pipe", status=2)
