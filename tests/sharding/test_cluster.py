"""Training on a LocalCluster of worker processes has the same results as on one machine."""

import json
import os
import pickle
import signal
from functools import partial
from itertools import count, pairwise

import dask.bag
import distributed
import numpy as np
import pytest
import scipy.sparse

import loglin_core as ll
from loglin_core.cli import main
from loglin_core.sharding import cluster
from loglin_core.sharding.inputs import shards_of
from tests import helpers, series
from tests.models import examples
from tests.models.chains.test_second_order import many
from tests.solvers.test_sdca import TEMPLATES, assert_near_optimum, tagged


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 60}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as workers,
        distributed.Client(workers) as client,
    ):
        yield client


def bag(X, y=None, n=5):
    return dask.bag.from_sequence(X if y is None else list(zip(X, y, strict=True)), npartitions=n)


def years():
    X, y = helpers.rows(60, 3, 3)
    return X + np.array([2000, 0, 0]), y


def sparse():
    X, y = helpers.rows(60, 3, 3)
    return list(scipy.sparse.csr_matrix(np.abs(X))), y


def half_hidden(X, y):
    return X, [label if i % 2 else None for i, label in enumerate(y)]


def words_of(X, y):
    return X, [None] * len(X)


def timestamps():
    X, y = helpers.rows(60)
    return list(X + 1.7e9 + 1e6 * np.arange(60)[:, None]), y.tolist()


CASES = {
    "crf": lambda: (ll.CRF(examples.templates()), *helpers.sentences(30)),
    "crf pruned": lambda: (
        ll.CRF("words", min_count=2, transition_pairs="observed", l1=0.1),
        *helpers.sentences(30),
    ),
    "crf edges": lambda: (ll.CRF(examples.edge_templates(), min_count=2), *helpers.sentences(30)),
    "crf all edges": lambda: (
        ll.CRF(examples.edge_templates(), pairs="all"),
        *helpers.sentences(30),
    ),
    "crf hidden": lambda: (ll.CRF(), (d := helpers.sequences(20))[0], helpers.hide(d[1], 0.3)),
    "crf second order": lambda: (
        ll.CRF("rich", order=2, span_scheme="iobes", label_parts="-"),
        *examples.spans(),
    ),
    "memm": lambda: (ll.MEMM(), *helpers.sequences(20, real=True)),
    "maxent": lambda: (ll.MaxEnt(pairs="observed", class_weight="balanced"), *examples.items()),
    "maxent of years": lambda: (ll.MaxEnt(), *years()),
    "maxent of timestamps": lambda: (ll.MaxEnt(fit_intercept=False, l1=0.1), *timestamps()),
    "logistic text": lambda: (
        ll.LogisticRegression(features=ll.TextFeatures(2)),
        *examples.texts(),
    ),
    "feature hmm": lambda: (ll.FeatureHMM(), *helpers.sentences(20)),
    "hmm": lambda: (ll.HMM(), *helpers.sentences(20)),
    "hmm em": lambda: (ll.HMM(3, max_iter=6, tol=0), *words_of(*helpers.sentences(20))),
    "naive bayes em": lambda: (ll.NaiveBayes(kind="bernoulli"), *half_hidden(*examples.items())),
    "pcfg": lambda: (ll.PCFG(), *examples.trees()),
    "pcfg em": lambda: (ll.PCFG(n_hidden=2, max_iter=4, tol=0), *words_of(*examples.trees())),
    "ibm2": lambda: (ll.Aligner("ibm2", max_iter=2), *helpers.sentences(20)),
    "ibm4": lambda: (ll.Aligner("ibm4"), *helpers.sentences(20)),
    "ngram": lambda: (ll.NGram(3, "witten-bell"), helpers.sentences(30)[0], None),
    "network em": lambda: (ll.BayesianNetwork(), [*examples.bits(), [None, 2, 0, None]], None),
}


@pytest.mark.parametrize("name", CASES)
def test_a_bag_gives_the_model_of_one_machine(client, name, tmp_path):
    (spread, X, y), (alone, *_) = CASES[name](), CASES[name]()
    spread.fit(bag(X, y)).save(tmp_path / "model")
    alone.fit(X, y)
    assert spread.objective_ == pytest.approx(alone.objective_, rel=2e-5)
    ours, theirs = (examples.outputs(m, X[:4]) for m in (ll.load(tmp_path / "model"), alone))
    assert ours["labels"] == theirs["labels"] or name == "pcfg em"  # whose best trees tie
    np.testing.assert_allclose(ours["numbers"], theirs["numbers"], atol=0.03)


def test_labels_are_pruned_and_the_penalty_is_chosen_on_the_workers(client):
    (X, y), held_out = many(), many(seed=1)
    model = ll.CRF("words", order=2, label_parts="|", tol=1e-3)
    alone = model.fit(X, y).score(*held_out)
    assert (
        model.set_params(l2="auto").fit(bag(X, y), validation=held_out).score(*held_out)
        > alone - 0.03
    )
    with pytest.raises(ValueError, match="cannot split a Dask bag"):
        model.fit(bag(X, y))


@pytest.mark.parametrize("solver", ["lbfgs", "owlqn", "cg", "newton-cg", "gd", "gis", "iis"])
def test_batch_solvers_take_the_same_steps(client, solver):
    X, y = examples.items()
    models = [ll.MaxEnt(solver=solver) for _ in range(2)]
    for model, data in zip(models, [(bag(X, y),), (X, y)], strict=True):
        model.fit(*data, callback=partial(lambda left, _: not next(left), count(3, -1)))
    assert models[0].weight_names() == models[1].weight_names()
    np.testing.assert_allclose(models[0].weights_, models[1].weights_, atol=1e-6)


def test_partitions_sparse_rows_and_warm_starts(client):
    rows, y = sparse()
    alone = ll.MaxEnt().fit(scipy.sparse.vstack(rows), y)
    partitions = bag(rows, y).to_delayed()
    for given in (partitions, client.compute(partitions)):
        model = ll.MaxEnt(warm_start=True).fit(bag(rows[:20], y[:20])).fit(given)
        assert model.objective_ == pytest.approx(alone.objective_, rel=2e-5)


def test_sums_go_through_a_tree_in_order(client):
    shards = shards_of(bag(range(6), range(6)), None)
    wide = cluster.Cluster(client, shards._locations * 5, 1)
    assert wide.sum(lambda part: part.X) == [*range(6)] * 5


def test_errors_name_the_item_of_the_whole_bag(client):
    X, y = examples.items()
    X[-2] = {"a": np.nan}
    with pytest.raises(ValueError, match=f"item {len(X) - 2}: feature 'a'"):
        ll.MaxEnt().fit(bag(X, y))


@pytest.mark.parametrize(
    ("n_labels", "options"), [(20, {"l1": 0.2, "tol": 9e-7}), (70, {})], ids=str
)
def test_sdca_runs_its_rounds_on_the_workers(client, n_labels, options):
    X, y = tagged(n_labels, [12] * 900)
    model = ll.CRF(TEMPLATES, **options).fit(bag(X, y))
    assert_near_optimum(model, X, y)
    assert model.n_iter_ < 2 * ll.CRF(TEMPLATES, **options).fit(X, y).n_iter_


def test_sdca_on_the_workers_finds_intercepts(client):
    X, y = tagged(8, [3000])
    X, y = [[before, f"next={word}"] for before, word in pairwise(X[0])], y[0][1:]
    assert_near_optimum(ll.MaxEnt(solver="dual").fit(bag(X, y)), X, y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: ll.CRF(solver="sgd").fit(data), "cannot run on a cluster"),
        (lambda data: ll.StructuredPerceptron().fit(data), "one machine only"),
        (lambda data: ll.Aligner("gibbs").fit(data), "one machine only"),
        (lambda data: ll.CRF().fit(data, [1]), "no y or sample_weight"),
        (lambda data: ll.CRF().fit(data.filter(lambda _: False)), "the bag is empty"),
        (lambda data: ll.CRF().fit(data.map(len)), r"should hold \(x, y\) pairs"),
    ],
)
def test_refusals(client, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(bag(*helpers.sequences(8)))


def test_the_command(client, write, tmp_path, capsys):
    X, y = helpers.sentences(20)
    text = "".join("".join(map("{} {}\n".format, *pair)) + "\n" for pair in zip(X, y, strict=True))
    flags = ["-o", str(tmp_path / "model"), "--scheduler", client.scheduler.address]
    assert main(["train", "crf", str(write(text)), *flags]) == 0
    alone = ll.CRF("words").fit(X, y).objective_
    assert ll.load(tmp_path / "model").objective_ == pytest.approx(alone, rel=2e-5)
    assert main(["evaluate", str(tmp_path / "model"), str(write(text)), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)
    wrong = write("a B-X\n\n" * 9 + "a O\nb I-X\n")
    assert main(["train", "crf", str(wrong), "--constraints", "iob2", *flags]) == 2
    assert "line 20: the constraints" in capsys.readouterr().err
    for kind, content in [
        ("aligner", "a b ||| x y\nb ||| y\n" * 3),
        ("bayesiannetwork", "p,q\n" + "a,b\nc,d\na,\n" * 3),
        ("maxent", "1 1:1\n0 2:1\n" * 3),
        ("pcfg", "(S (A a) (B b))\n" * 3),
    ]:
        assert main(["train", kind, str(write(content)), *flags]) == 0, capsys.readouterr().err


def test_a_shard_can_move_to_another_worker():
    objective = ll.CRF().objective(*helpers.sequences(8))
    w = np.linspace(-1, 1, objective.n_weights)
    moved = pickle.loads(pickle.dumps(objective))
    assert moved.value_and_gradient(w)[0] == objective.value_and_gradient(w)[0]


def test_a_worker_that_dies_costs_only_time(client):
    X, y = helpers.sentences(60)
    victims = [min(client.run(os.getpid).values())]

    def kill(_):
        while victims:
            os.kill(victims.pop(), signal.SIGKILL)

    whole = ll.CRF("words").fit(bag(X, y))
    hurt = ll.CRF("words").fit(bag(X, y), callback=kill)
    assert not victims
    np.testing.assert_array_equal(hurt.weights_, whole.weights_)


@pytest.mark.parametrize("kind", ["full", "poisson"])
def test_series_of_numbers(client, kind):
    truth = series.random_model(kind, stay=0.9)
    X = series.sequences(truth, [40] * 10, 0.1)
    y = [None] * 9 + [[{0, 1}, *truth.predict(X[9:])[0][1:]]]
    model = ll.PoissonHMM(3, tol=1e-2) if kind == "poisson" else ll.GaussianHMM(3, kind, tol=1e-2)
    for labels in (None, y):
        expected = series.parameters(model.fit(X, labels))
        np.testing.assert_allclose(
            series.parameters(model.fit(bag(X, labels))), expected, 1e-6, 1e-9
        )
    with pytest.raises(ValueError, match="sequence 10, item 0: column 1 is inf"):
        model.fit(bag([*X, [[1, np.inf]]]))
