"""What differs between systems, compilers and Pythons. `.ci/ports` and the wheels' tests run it."""

import os
import signal
import subprocess
import sys
import sysconfig
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import loglin_core as ll
from loglin_core import _native
from tests import helpers

WORDS = [["Žofie", "visits", "京都"], ["Bob", "leaves", "Oslo"]]
LABELS = [["名", "O", "地"], ["名", "O", "地"]]


def python(*arguments, **environment):
    command, environment = [sys.executable, *arguments], os.environ | environment
    return subprocess.run(command, env=environment, capture_output=True, check=True).stdout


@pytest.mark.parametrize("variant", _native.VARIANTS)
def test_every_variant_opens_and_sums_on_threads(variant):
    code = """
import numpy as np, loglin_core as ll
chains = ll.Chain(np.zeros((9000, 30)), np.zeros((30, 30)), [9] * 1000, n_threads=3)
print(ll.info()["isa"], round(chains.log_partition().sum() / np.log(30), 6))
"""
    assert python("-c", code, LOGLIN_ISA=variant).split() == [variant.encode(), b"9000.0"]


def test_an_error_crosses_from_the_engine_to_python():
    with pytest.raises(ValueError, match="cycle of unary rules"):
        ll.Chart("S -> A [1] | 'a' [1]\nA -> S [2]", ["a"]).log_partition()


def test_ctrl_c_interrupts_a_kernel():
    chains = ll.Chain(np.zeros((8_000, 1500)), np.zeros((1500, 1500)), [4_000] * 2, n_threads=2)
    main, before = threading.get_ident(), signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt_within_the_kernel():
        place = None
        while place != (place := (frame := sys._current_frames()[main]).f_lasti) or (
            "structures" not in frame.f_code.co_filename
        ):
            time.sleep(0.1)
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt_within_the_kernel, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            chains.marginals()
    finally:
        signal.signal(signal.SIGINT, before)
    # After a kernel that ignored it, the interrupt would come from a Python frame.
    assert traceback.extract_tb(caught.tb)[-1].filename.endswith((".pyx", ".pxi"))


def test_kernels_leave_subnormal_numbers_to_the_caller():
    objective = ll.CRF(n_threads=1).objective(*helpers.sequences())
    objective.value_and_gradient(np.zeros(objective.n_weights), precision="single")
    assert sys.float_info.min / 4 > 0


def test_numbers_wider_than_32_bits_are_kept():
    chain = ll.Chain(np.zeros((40, 3)), np.zeros((3, 3)))
    assert (chain.sample(1, 5) != chain.sample(1, 5 + 2**32)).any()
    labels = [2**40, -(2**33)]
    assert ll.MaxEnt().fit([["a"], ["b"]], labels).predict([["a"], ["b"]]).tolist() == labels


def test_arpa_numbers_are_read_and_written_exactly(write, tmp_path):
    entries = ["-1.23456789012e-05\t</s>", "-99\t<s>", "-2.5\t<unk>", "-0.25\ta"]
    text = "\n".join(["\\data\\", "ngram 1=4", "", "\\1-grams:", *entries, "", "\\end\\", ""])
    ll.NGram.from_arpa(write(text)).to_arpa(tmp_path / "again.arpa")
    assert set(entries) <= set((tmp_path / "again.arpa").read_bytes().decode().split("\n"))
    for number in ("-0x1p2", "-1,5", "-1e999", "nan"):
        with pytest.raises(ValueError, match="not a number"):
            ll.NGram.from_arpa(write(text.replace("-0.25", number)))


def test_a_model_is_replaced_while_another_thread_has_it_open(tmp_path):
    (folder := tmp_path / "modèles 京都").mkdir()
    ll.CRF("words").fit(WORDS, [["x"] * 3] * 2).save(path := folder / "é.loglin")
    later = ll.CRF("words").fit(WORDS, LABELS)
    with path.open("rb") as reader:
        threading.Timer(0.2, reader.close).start()
        later.save(path)
    assert ll.load(path).predict(WORDS) == LABELS
    assert list(folder.iterdir()) == [path]


@pytest.mark.skipif(sys.platform != "win32", reason="other systems replace an open file")
def test_a_file_that_stays_open_is_kept_and_named(tmp_path):
    (path := tmp_path / "model").write_bytes(b"earlier")
    with path.open("rb"), pytest.raises(PermissionError, match=r"is open.*model"):
        ll.CRF("words").fit(WORDS, LABELS).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


def test_the_command_writes_utf_8_whatever_the_console(write, tmp_path):
    ll.CRF("words").fit(WORDS, LABELS).save(path := tmp_path / "model")
    arguments = ["-m", "loglin_core", "predict", path, write("Žofie\nvisits\n京都\n")]
    output = python(*arguments, PYTHONIOENCODING="cp1252")
    assert output.decode().split() == ["Žofie", "名", "visits", "O", "京都", "地"]
    assert b"\r" not in output


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading")
def test_a_free_threaded_python_keeps_its_lock_off():
    code = "import sys, loglin_core as ll; ll.Aligner, ll.PCFG; print(sys._is_gil_enabled())"
    assert python("-c", code).split() == [b"False"]


@pytest.mark.parametrize("templates", ["words", None])
def test_input_that_another_thread_changes_cannot_crash_a_call(templates):
    X, y = helpers.sentences() if templates else helpers.sequences()
    model, shared = ll.CRF(templates).fit(X, y), list(X[0])
    hmm = ll.HMM().fit(*helpers.sentences())
    changing = shared if templates else shared[0]
    original, done = list(changing), threading.Event()

    def change():
        while not done.wait(1e-5):
            changing[:] = [text[:1] + text[1:] for text in original * 50]
            del changing[1:]

    def predict(_):
        hmm.predict([changing])
        return set(model.predict([shared])[0]) <= set(model.classes_)

    with ThreadPoolExecutor(3) as pool:
        pool.submit(change)
        try:
            assert all(pool.map(predict, range(200)))
        finally:
            done.set()
