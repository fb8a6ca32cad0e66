"""A small model of every kind, with its data. Run this to save those that have no file yet."""

import json
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import loglin_core as ll
from loglin_core.formats.model_file import VERSION
from loglin_core.support.schemes import repair
from loglin_core.trees.treebank import stripped
from tests import grammars, helpers

PROBING = Path(__file__).parents[1] / "formats/kenlm/small.probing"


def templates():
    return ll.Templates(
        ["word[0]", "word[-1].prefix1", "word[0].in(known)", "word[0].vector(tiny)"],
        lexicons={"known": ["a0", "a1 b1"]},
        vectors={"tiny": (["a0", "b0"], [[1, -1], [0.5, 2]])},
    )


def edge_templates():
    lines = ["*", "u:%x[0,0]", '*:%m[0,0,"^."]', 'b:%t[-1,0,"0"]']
    return ll.Templates.from_lines(lines, "wapiti")


def texts():
    X, y = helpers.sentences(12)
    return [" ".join(words) for words in X], [labels[-1] for labels in y]


def items():
    X, y = helpers.sequences(8, real=True)
    return [item for x in X for item in x], [label for labels in y for label in labels]


def frame():
    X, y = helpers.rows(20, 2, 2)
    return pd.DataFrame({"x": X[:, 0], "sign": np.where(X[:, 1] > 0, "up", "down")}), y


def words():
    return helpers.sentences(12)


def many_labels(seed=0):
    X, y = helpers.sentences(12, 20, longest=40, seed=seed)
    return X, [[f"T{int(label[1:]) % 4}|F{int(label[1:]) % 5}" for label in row] for row in y]


def spans():
    X, y = words()
    return X, repair([[{"L0": "O", "L1": "B-X", "L2": "I-X"}[label] for label in row] for row in y])


def marked_texts():
    X, _ = texts()
    return X, [[(0, 2, text[0])] for text in X]


def trees():
    y = [stripped(tree) for tree in grammars.treebank()]
    return [tree.leaves() for tree in y], y


def bits():
    return [[k % 2, k % 3 % 2, k % 5 % 2, k % 2 * (k > 4)] for k in range(20)]


def levels():
    """Sequences of two counts, whose level follows the label."""
    y, random = words()[1], np.random.RandomState(0)
    rates = [[[2 + 6 * int(label[1:]), 3] for label in row] for row in y]
    return [random.poisson(each).astype(float) for each in rates], y


def count_ones(row):
    return {"ones": sum(row), "first": row[0]}


def load(path, model, mmap=False):
    return ll.load(path, getattr(model, "feature_function", None), mmap=mmap)


EXAMPLES = {
    "crf": lambda: (ll.CRF(templates()), *words()),
    "crf-l1": lambda: (ll.CRF("words", l1=0.5, max_iter=500), *words()),
    "crf-edges": lambda: (ll.CRF(edge_templates()), *words()),
    "crf-second-order": lambda: (ll.CRF("rich", order=2, label_parts="|"), *many_labels()),
    "crf-spans": lambda: (
        ll.CRF(ll.Templates(["word[0].match([a-c])"]), span_scheme="iobes", order=2),
        *spans(),
    ),
    "memm": lambda: (ll.MEMM(), *helpers.sequences(12)),
    "structured-perceptron": lambda: (ll.StructuredPerceptron(), *helpers.sequences(12, real=True)),
    "structured-svm": lambda: (ll.StructuredSVM(), *helpers.sequences(12)),
    "hmm": lambda: (ll.HMM(), *words()),
    "feature-hmm": lambda: (ll.FeatureHMM(), *words()),
    "gaussian-hmm": lambda: (ll.GaussianHMM(covariance="full"), *levels()),
    "poisson-hmm": lambda: (ll.PoissonHMM(), *levels()),
    "maxent": lambda: (ll.MaxEnt(pairs="observed"), *items()),
    "logistic-regression": lambda: (ll.LogisticRegression(), *frame()),
    "perceptron": lambda: (ll.Perceptron(features=ll.TextFeatures(2)), *texts()),
    "linear-svm": lambda: (ll.LinearSVM(), *helpers.rows(20)),
    "naive-bayes": lambda: (ll.NaiveBayes(kind="bernoulli"), *items()),
    "ranker": lambda: (ll.Ranker(), *helpers.cases(12)),
    "pcfg": lambda: (ll.PCFG(), *trees()),
    "pcfg-splits": lambda: (ll.PCFG(splits=1, max_iter=4), *trees()),
    "tree-crf": lambda: (ll.TreeCRF(templates=ll.Templates(["word[0]", "word[1]"])), *trees()),
}


# Models that do not learn y from X. Each returns the arguments of its `fit`.
OTHERS = {
    "ngram": lambda: (ll.NGram(3, "witten-bell"), words()[0]),
    "span-extractor": lambda: (ll.SpanExtractor(ll.CRF("words")), *marked_texts()),
    "word-clusters": lambda: (ll.WordClusters((2, 4)), words()[0]),
    "aligner-ibm3": lambda: (ll.Aligner("ibm3"), *words()),
    "aligner-gibbs": lambda: (ll.Aligner("gibbs"), *words()),
    "bayesian-search": lambda: (ll.BayesianNetwork("search", required=((0, 1),)), bits()),
    "bayesian-network": lambda: (ll.BayesianNetwork(), [*bits(), [None, 1, 0, None]]),
    "markov-network": lambda: (ll.MarkovNetwork(), bits()),
    "boltzmann-machine": lambda: (ll.BoltzmannMachine(1, max_iter=3, method="pcd"), bits()),
    "rbm": lambda: (ll.RBM(2), bits()),
    "hopfield": lambda: (ll.Hopfield(), bits()),
    "sigmoid-belief-net": lambda: (ll.SigmoidBeliefNet((2,)), bits()),
    "joint-maxent": lambda: (ll.JointMaxEnt(count_ones, list(product((0, 1), repeat=4))), bits()),
}
ALL = EXAMPLES | OTHERS


def through(write, read):
    with TemporaryDirectory() as folder:
        write(Path(folder) / "file")
        return read(Path(folder) / "file")


def trained(name, **parameters):
    model, X, *y = ALL[name]()
    return model.set_params(**parameters).fit(X, *y)


def reviews():
    X, y = texts()
    return pd.DataFrame({"body": X, "title": X[::-1], "stars": np.arange(12) % 5}), y


def data_of(name):
    return ALL[name]()[1]


# Fitted models whose files hold what those above do not. Each comes with a way to get its input.
VARIANTS = {
    "text-columns": (
        lambda: ll.MaxEnt(features=ll.TextFeatures(columns=["body", "title"])).fit(*reviews()),
        lambda: reviews()[0],
    ),
    "auto-l2-clusters": (
        lambda: ll.CRF("words", l2="auto", clusters=trained("word-clusters")).fit(
            *helpers.sentences(25)
        ),
        partial(data_of, "crf"),
    ),
    "from-crfsuite": (
        lambda: through(
            ll.CRF(boundaries=False).fit(*helpers.sequences(12)).to_crfsuite, ll.CRF.from_crfsuite
        ),
        partial(data_of, "memm"),
    ),
    "compressed": (
        lambda: trained("crf-second-order").calibrate(*many_labels(1)).compress(300, 8),
        partial(data_of, "crf-second-order"),
    ),
    "multilabel": (
        lambda: ll.LogisticRegression(features=ll.TextFeatures(), multilabel=True).fit(
            texts()[0], [set(labels[:2]) for labels in words()[1]]
        ),
        lambda: texts()[0],
    ),
    "from-weights": (
        lambda: ll.MaxEnt.from_weights({("a0", "A"): 1.0, ("b1", "B"): 2.0}),
        lambda: [["a0"], ["b1"], ["a0", "b1"]],
    ),
    "from-tables": (
        lambda: ll.HMM.from_tables([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.9, 0.1], [0.3, 0.7]]),
        bits,
    ),
    "gaussian-mixtures": (
        lambda: ll.GaussianHMM(2, "diagonal", 2, tol=1e-3).fit(levels()[0]),
        lambda: levels()[0],
    ),
    "from-string": (
        lambda: ll.PCFG.from_string("S -> 'a' S [0.4] | 'b' [0.6]"),
        lambda: [["b"], ["a", "a", "b"]],
    ),
    **{
        variant: (make, partial(data_of, name))
        for variant, name, make in [
            ("from-arpa", "ngram", lambda: through(trained("ngram").to_arpa, ll.NGram.from_arpa)),
            (
                "from-uai",
                "markov-network",
                lambda: through(trained("markov-network").to_uai, ll.MarkovNetwork.from_uai),
            ),
            ("ngram-packed", "ngram", lambda: trained("ngram").compress()),
            (
                "ngram-mixture",
                "ngram",
                lambda: ll.NGram.mix([trained("ngram"), ll.NGram.from_kenlm(PROBING)], words()[0]),
            ),
            ("hmm-joint-twin", "hmm", lambda: trained("hmm").to_loglinear(joint=True)),
            ("aligner-ibm5", "aligner-ibm3", lambda: trained("aligner-ibm3", model="ibm5")),
        ]
    },
    **{
        f"{name}-twin": (lambda name=name: trained(name).to_loglinear(), partial(data_of, name))
        for name in ("hmm", "gaussian-hmm", "naive-bayes", "pcfg", "bayesian-network")
    },
}


def outputs(model, X):
    if isinstance(model, ll.NGram):
        return {"labels": model.sample(3, 0), "numbers": model.log_probability(X).tolist()}
    if isinstance(model, ll.Aligner):
        target = words()[1][: len(X)]
        shares = np.concatenate([each.ravel() for each in model.predict_proba(X, target)])
        return {"labels": str(model.predict(X, target)), "numbers": shares.tolist()}
    if isinstance(model, ll.SpanExtractor):
        found = [span for spans in model.predict(X) for span in spans]
        return {"labels": [list(span[:3]) for span in found], "numbers": [s[3] for s in found]}
    if not hasattr(model, "predict"):
        return {"labels": [], "numbers": model.log_probability(X).tolist()}
    if hasattr(model, "chart"):
        numbers = [model.chart(x).log_partition() for x in X]
        return {"labels": [str(tree) for tree in model.predict(X)], "numbers": numbers}
    if hasattr(model, "chain"):
        numbers = [model.chain(x).marginals() for x in X]
    else:
        numbers = model.decision_function(X)
    labels = [np.asarray(each).tolist() for each in model.predict(X)]
    return {"labels": labels, "numbers": np.concatenate([np.ravel(n) for n in numbers]).tolist()}


def save_new(folder, makers):
    folder.mkdir(exist_ok=True)
    listing = folder / "expected.json"
    expected = json.loads(listing.read_text()) if listing.exists() else {}
    for name in sorted(makers.keys() - expected.keys()):  # released files are never written again
        model, X = (make() for make in makers[name])
        model.save(folder / f"{name}.loglin")
        expected[name] = outputs(model, X[:4])
    listing.write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    saved = Path(__file__).parent / "saved" / str(VERSION)
    save_new(saved, {name: (partial(trained, name), partial(data_of, name)) for name in ALL})
    save_new(saved / "variants", VARIANTS)
