"""The stand-in for python-crfsuite, against the real package."""

import enum
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pycrfsuite as real
import pytest

from loglin_core.compat import pycrfsuite as ours
from tests.crfsuite import marginals, opened, sequences, train

ROUNDING = 1e-12
SAME_OPTIMUM = 2e-3  # in a weight, when both solvers stop at 1e-9 of the objective
ALGORITHMS = ["lbfgs", "l2sgd", "ap", "pa", "arow"]
X, y = sequences()
UNSEEN, ANSWERS = sequences(30, seed=1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model"
    train(real, path, X, y)
    return path


@pytest.mark.parametrize("wrap", [list, iter, ours.ItemSequence])
def test_tagging(model, wrap):
    tagger, peer = opened(ours, model), opened(real, model)
    assert tagger.labels() == peer.labels()
    long = [item for x in X for item in x] * 5
    for x, labels in [*zip(UNSEEN, ANSWERS, strict=True), (long, ["A"] * len(long))]:
        assert tagger.tag(wrap(x)) == peer.tag(x) == tagger.tag()
        assert tagger.probability(labels) == pytest.approx(peer.probability(labels), rel=1e-9)
        np.testing.assert_allclose(marginals(tagger, x), marginals(peer, x), atol=ROUNDING)
    assert tagger.tag([]) == []


def test_odd_items_mean_what_they_do_to_crfsuite(model):
    word = enum.Enum("Word", {"LONG": "x" * 30}, type=str).LONG
    x = [
        "size",
        ("flag", b"size", "flag"),
        {"size": Decimal(2), "flag": np.True_, "w": word},
        {"size": np.float32(-3), "flag\0ignored": 2, "near": {}},
        {},
    ]
    assert ours.ItemSequence(x).items() == real.ItemSequence(x).items()
    assert repr(ours.ItemSequence(x)) == repr(real.ItemSequence(x))
    expected = marginals(opened(real, model), x)
    for given in (x, ours.ItemSequence(x)):
        np.testing.assert_allclose(marginals(opened(ours, model), given), expected, atol=ROUNDING)


def test_info_and_dump(model, tmp_path, capsys):
    tagger, peer = ours.Tagger(), opened(real, model)
    peer.dump(str(tmp_path / "theirs"))
    with tagger.open_inmemory(model.read_bytes()) as same:
        assert vars(same.info()) == vars(peer.info())
        tagger.dump(tmp_path / "ours")
        tagger.dump()
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()
    assert capsys.readouterr().out == (tmp_path / "theirs").read_text("utf-8")
    with pytest.raises(ValueError, match="no model"):
        tagger.tag(X[0])


@pytest.mark.parametrize("package", [real, ours])
@pytest.mark.parametrize(
    ("error", "call"),
    [
        (OSError, lambda _, tagger: tagger.open("missing.crfsuite")),
        (ValueError, lambda _, tagger: tagger.open(__file__)),
        (ValueError, lambda _, tagger: tagger.open_inmemory(b"lCRF")),
        (ValueError, lambda _, tagger: tagger.marginal("A", 2)),
        (RuntimeError, lambda _, tagger: tagger.marginal("unknown", 0)),
        (ValueError, lambda _, tagger: tagger.probability(["A"])),
        (RuntimeError, lambda _, tagger: tagger.probability(["A", "unknown"])),
        (ValueError, lambda package, _: package.Tagger().labels()),
        (RuntimeError, lambda package, _: package.Tagger().info()),
        (ValueError, lambda package, _: package.Trainer("newton")),
        (ValueError, lambda package, _: package.Trainer("ap", {"c1": 1})),
        (ValueError, lambda package, _: package.Trainer().help("c3")),
        (ValueError, lambda package, _: package.Trainer().append([["a"]], [])),
        (TypeError, lambda package, _: package.Trainer().append([["a"]], [1])),
    ],
)
def test_errors_are_of_the_same_kinds(model, package, error, call):
    tagger = opened(package, model)
    tagger.set([["a"], ["b"]])
    with pytest.raises(error):
        call(package, tagger)


@pytest.mark.parametrize("value", [None, float("nan"), np.ones(3)])
def test_a_refused_sequence_leaves_nothing_behind(model, value):
    tagger = opened(ours, model)
    expected = tagger.tag(X[0])
    with pytest.raises((TypeError, ValueError), match="item 1"):
        tagger.tag([{"size": 3}, {"near": {"a": "b", "bad": value}}])
    assert tagger.tag() == []
    assert tagger.tag(X[0]) == expected


def test_each_thread_has_its_own_sequence(model):
    tagger, barrier = opened(ours, model), threading.Barrier(4)

    def work(x):
        tagger.set(x)
        barrier.wait(30)
        return tagger.tag(), tagger.marginal("A", 0)

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(work, X[:4]))
    assert found == [(tagger.tag(x), tagger.marginal("A", 0)) for x in X[:4]]


def test_a_generator_of_items_may_use_the_tagger(model):
    tagger = opened(ours, model)
    expected = tagger.tag(X[0])
    assert tagger.tag(item for item in X[0] if tagger.tag(X[1])) == expected


@pytest.mark.parametrize("algorithm", [*ALGORITHMS, "Averaged-Perceptron"])
def test_parameters(algorithm):
    trainer, peer = ours.Trainer(algorithm), real.Trainer(algorithm)
    assert repr(trainer.get_params()) == repr(peer.get_params())
    for each in (trainer, peer):
        each.set_params({"max_iterations": 3.7, "feature.possible_states": True})
        each.set("feature.minfreq", "2")
    assert repr(trainer.get_params()) == repr(peer.get_params())
    assert all(trainer.help(name) for name in trainer.params())


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"c1": 0.3, "c2": 0.1},
        {"feature.minfreq": 3, "feature.possible_states": True},
        {"feature.possible_states": True, "feature.possible_transitions": True},
    ],
    ids=str,
)
def test_training_reaches_crfsuites_optimum(params, tmp_path):
    logs, infos = [], []
    for package in (ours, real):
        tight = params | {"delta": 1e-9, "epsilon": 1e-9}
        logs.append(train(package, tmp_path / "model", X[:12], y[:12], params=tight).logparser)
        infos.append(opened(real, tmp_path / "model").info())
    assert logs[0].featgen_num_features == logs[1].featgen_num_features
    for key in ("loss", "feature_norm"):
        assert logs[0].last_iteration[key] == pytest.approx(logs[1].last_iteration[key], rel=1e-3)
    assert infos[0].labels == infos[1].labels
    found, wanted = (info.state_features | info.transitions for info in infos)
    assert max(abs(found.get(k, 0) - wanted.get(k, 0)) for k in found | wanted) < SAME_OPTIMUM


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_is_about_as_accurate(algorithm, tmp_path):
    scores, (items, answers) = [], sequences(150, seed=2)
    for package in (ours, real):
        train(package, tmp_path / "model", *sequences(100), algorithm, {"max_iterations": 30})
        tagger = opened(real, tmp_path / "model")
        predicted = np.concatenate([tagger.tag(x) for x in items])
        scores.append(np.mean(predicted == np.concatenate(answers)))
    assert scores[0] > scores[1] - 0.02


def test_holdout_hooks_and_the_log(tmp_path, capsys):
    found = []
    for package in (ours, real):

        class Watching(package.Trainer):
            def on_iteration(self, log, info):
                assert f"#{info['num']} " in log
                super().on_iteration(log, info)

        trainer = Watching(params={"delta": 1e-9})
        for k, (x, labels) in enumerate(zip(X, y, strict=True)):
            trainer.append(package.ItemSequence(x), labels, k % 3)
        trainer.append([["new"]], ["only held out"], 1)
        trainer.train(str(tmp_path / "model"), 1)
        log = trainer.logparser
        assert capsys.readouterr().out == "".join(log.log)
        assert log.featgen_percent == 100
        scores = {k: v for k, v in log.last_iteration.items() if k[:3] in ("avg", "ite", "ins")}
        events = list(dict.fromkeys(event[0] for event in log.events))
        found.append((scores, log.last_iteration["scores"], events))
    assert found[0] == found[1]


def test_our_parser_reads_crfsuites_log(tmp_path):
    theirs = train(real, tmp_path / "model", X, y).logparser
    parser = ours._logparser.TrainLogParser()
    for line in theirs.log:
        parser.feed(line)
    assert (parser.events, parser.iterations) == (theirs.events, theirs.iterations)


def test_a_subclass_gets_the_messages_and_can_stop_training(write):
    class Stopping(ours.BaseTrainer):
        def __init__(self):
            self.lines = []

        def message(self, message):
            self.lines.append(message)
            if "Iteration #2" in message:
                raise InterruptedError

    trainer, path = Stopping(), write("earlier")
    trainer.append(X[0] + X[1], y[0] + y[1])
    with pytest.raises(InterruptedError):
        trainer.train(path)
    assert trainer.lines[0] == "Feature generation\n"
    assert path.read_text() == "earlier"


def test_data_can_be_refused_added_and_cleared_between_runs(tmp_path):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    train(ours, whole, X, y)
    trainer = train(ours, parts, X[:5], y[:5])
    with pytest.raises(TypeError, match="item 1"):
        trainer.append([{"a": 2}, {"b": None}], ["P", "Q"])
    for x, labels in zip([[], *X[5:]], [[], *y[5:]], strict=True):
        trainer.append(x, labels)
    trainer.train(parts)
    assert parts.read_bytes() == whole.read_bytes()
    trainer.clear()
    with pytest.raises(ValueError, match="nothing to train on"):
        trainer.train(parts)


def test_negative_values_keep_their_features(tmp_path):
    train(ours, tmp_path / "model", [[{"v": -1}], [{"v": 1}]], [["minus"], ["plus"]])
    assert opened(real, tmp_path / "model").info().state_features["v", "minus"] < 0


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_data_without_features(algorithm, tmp_path):
    train(ours, tmp_path / "model", [[[]], [{}]], [["Q"], ["P"]], algorithm)
    for package in (ours, real):
        assert opened(package, tmp_path / "model").tag([["a"]]) == ["Q"]


def test_a_temporary_file_that_is_already_open_receives_the_model(tmp_path):
    trainer = ours.Trainer(verbose=False)
    trainer.append([["a"], ["b"]], ["x", "y"])
    with open(tmp_path / "model", "w+b") as file:
        trainer.train(file.name)
        data = file.read()
    tagger = ours.Tagger()
    tagger.open_inmemory(data)
    assert tagger.tag([["a"], ["b"]]) == ["x", "y"]
