"""Unchanged programs and old pickles, each in a separate process."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sklearn_crfsuite

from tests.crfsuite import sequences

INSTALL = "import loglin_core as ll; ll.compat.install()\n"
TEXTS = {
    "usaddress": [
        "123 Main St. Suite 100 Chicago, IL 60601",
        "PO Box 7, Nowhere",
        "corner of 5th Ave & W 42nd St, New York NY",
        "1½ Rue Émile",
    ],
    "probablepeople": ['Mr George "Gob" Bluth II', "Sitwell Housing Inc", "Núñez, Ann and Bo", "X"],
}


def printed(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", TEXTS)
def test_unchanged_programs_get_the_same_answers(name):
    code = f"""
import json, sys, {name} as program
tagger = getattr(program, "TAGGERS", dict(generic=program.TAGGER))["generic"]
answers, marginals = [], []
for text in sys.argv[1:]:
    answers.append(program.parse(text))
    marginals += [tagger.marginal(y, t) for y in tagger.labels() for t in range(len(answers[-1]))]
print(json.dumps([type(tagger).__module__, answers, marginals]))
"""
    ours, theirs = (printed(start + code, *TEXTS[name]) for start in (INSTALL, ""))
    assert ours[0].startswith("loglin_core")
    assert theirs[0].startswith("pycrfsuite")
    assert ours[1] == theirs[1]
    np.testing.assert_allclose(ours[2], theirs[2], rtol=1e-9)


def test_an_old_pickle_needs_none_of_the_real_packages(tmp_path):
    (X, y), (unseen, answers) = sequences(), sequences(10, seed=1)
    kind = sklearn_crfsuite.trainer.LinePerIterationTrainer
    crf = sklearn_crfsuite.CRF(c1=0.1, trainer_cls=kind).fit(X, y, unseen, answers)
    (tmp_path / "old").write_bytes(pickle.dumps((crf, unseen, answers)))
    code = f"""
import json, pickle, sys
sys.modules.update(dict.fromkeys(["pycrfsuite", "sklearn_crfsuite", "sklearn", "tabulate"]))
{INSTALL}
with open(sys.argv[1], "rb") as file:
    crf, X, y = pickle.load(file)
found = [crf.predict(X).tolist(), crf.score(X, y), crf.training_log_.last_iteration["loss"], crf.c1]
print(json.dumps([*found, crf.fit(X, y).score(X, y) > 0.5]))
"""
    loss = crf.training_log_.last_iteration["loss"]
    expected = [crf.predict(unseen).tolist(), crf.score(unseen, answers), loss, 0.1, True]
    assert printed(code, tmp_path / "old") == expected


def test_submodules_are_registered_and_nothing_slow_is_imported():
    code = """
import json, sys, warnings, loglin_core as ll
early = "loglin_core.compat" in sys.modules
warnings.simplefilter("error")
ll.compat.install(), ll.compat.install()
import pycrfsuite._logparser, sklearn_crfsuite.scorers, sklearn_crfsuite.utils
from sklearn_crfsuite.estimator import CRF
slow = [name for name in ("scipy", "sklearn", "tqdm", "tabulate") if name in sys.modules]
print(json.dumps([early, slow, CRF is ll.compat.sklearn_crfsuite.CRF]))
"""
    assert printed(code) == [False, [], True]


def test_installing_too_late_warns():
    code = """
import json, warnings, pycrfsuite, loglin_core as ll
with warnings.catch_warnings(record=True) as caught:
    ll.compat.install()
print(json.dumps([str(each.message).split(",")[0] for each in caught]))
"""
    assert printed(code) == ["pycrfsuite is imported already"]
