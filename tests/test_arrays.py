"""Every call that takes an array reads it correctly or refuses it, whatever its memory layout."""

from functools import cache

import numpy as np
import pytest
from scipy import sparse

import loglin_core as ll

REFUSED = (TypeError, ValueError)
# Zeros and ones, which every type holds exactly.
X = np.array([[1, 0, 1, 0], [0, 1, 1, 0], [1, 1, 0, 1], [0, 0, 0, 1], [1, 0, 0, 0], [0, 1, 1, 1.0]])
Y, ONES = np.array([0, 1, 0, 1, 1, 0]), np.ones(6)
SQUARE, ROW = np.roll(np.eye(4), 2, 0), X[2]
FEW = {"tol": 0.01}
CLASSIFIERS = {
    "MaxEnt": lambda: ll.MaxEnt(pairs="observed", **FEW),
    "LogisticRegression": lambda: ll.LogisticRegression(**FEW),
    "LinearSVM": lambda: ll.LinearSVM(**FEW),
    "Perceptron": lambda: ll.Perceptron(max_iter=2),
    "NaiveBayes": ll.NaiveBayes,
    "bernoulli": lambda: ll.NaiveBayes(kind="bernoulli"),
}
TAGGERS = {
    "CRF": lambda: ll.CRF(**FEW),
    "MEMM": lambda: ll.MEMM(**FEW),
    "StructuredPerceptron": lambda: ll.StructuredPerceptron(max_iter=2),
    "StructuredSVM": lambda: ll.StructuredSVM(tol=1e-9),
}
NETWORKS = {
    "BayesianNetwork": ll.BayesianNetwork,
    "MarkovNetwork": lambda: ll.MarkovNetwork([(0, 1)], **FEW),
    "BoltzmannMachine": lambda: ll.BoltzmannMachine(**FEW),
    "Hopfield": ll.Hopfield,
    "RBM": lambda: ll.RBM(1, **FEW),
    "SigmoidBeliefNet": lambda: ll.SigmoidBeliefNet((1,), **FEW),
}


@cache
def fitted(name):
    if name in CLASSIFIERS:
        return CLASSIFIERS[name]().fit(X, Y)
    if name in TAGGERS:
        return TAGGERS[name]().fit([X], [Y])
    return ll.Ranker().fit([X], [1]) if name == "Ranker" else NETWORKS[name]().fit(X)


def graph(sizes=(4, 4), scope=(0, 1), table=SQUARE):
    return ll.FactorGraph(sizes, [(scope, table)])


def hmm(start=SQUARE[0], transitions=SQUARE, emissions=SQUARE):
    return ll.HMM.from_tables(start, transitions, emissions).sample(2, 0, 3)


def ising(fields=ROW, couplings=SQUARE):
    return ll.MarkovNetwork.from_ising(fields, couplings).log_partition()


def objective():
    return ll.MaxEnt(fit_intercept=False).objective(X[:, :3], Y)


# Each call, and a clean array for it.
MATRIX_CALLS = {
    "sparse_dot": (lambda a: ll.kernels.sparse_dot(a, X.T), X),
    "from_ising": (lambda a: ising(couplings=a), SQUARE),
    "Ranker.fit": (lambda a: ll.Ranker(**FEW).fit([a, X], [1, 2]).weights_, X),
    "Ranker.predict": (lambda a: fitted("Ranker").predict_proba([a]), X),
    "explain": (lambda a: list(fitted("MaxEnt").explain(a)), X[2:3]),
}
for name, new in CLASSIFIERS.items():
    MATRIX_CALLS |= {
        f"{name}.fit": (lambda a, new=new: new().fit(a, Y).decision_function(X), X),
        f"{name}.predict": (lambda a, name=name: fitted(name).decision_function(a), X),
    }
for name, new in TAGGERS.items():
    MATRIX_CALLS |= {
        f"{name}.fit": (lambda a, new=new: new().fit([a, X], [Y, Y]).weights_, X),
        f"{name}.predict": (lambda a, name=name: fitted(name).chain(a).marginals(), X),
    }
for name, new in NETWORKS.items():
    MATRIX_CALLS |= {
        f"{name}.fit": (lambda a, new=new: new().fit(a).log_probability(X), X),
        f"{name}.predict": (lambda a, name=name: fitted(name).log_probability(a), X),
    }
CALLS = {name: case for name, case in MATRIX_CALLS.items() if name != "sparse_dot"} | {
    "sparse_dot W": (lambda a: ll.kernels.sparse_dot(sparse.csr_array(X), a), SQUARE),
    "logsumexp": (ll.kernels.logsumexp, X),
    "softmax": (lambda a: ll.kernels.softmax(a, 0), X),
    "Chain scores": (lambda a: ll.Chain(a, SQUARE).marginals(), X),
    "Chain padded": (lambda a: ll.Chain(a, SQUARE, [3, 2]).marginals(), X.reshape(2, 3, 4)),
    "Chain transitions": (lambda a: ll.Chain(X, a).marginals(), SQUARE),
    "Chain lengths": (lambda a: ll.Chain(X[:3], SQUARE, a).log_partition(), Y),
    "Chain start": (lambda a: ll.Chain(X, SQUARE, start=a, end=a).marginals(), ROW),
    "Chain labels": (lambda a: ll.Chain(X, SQUARE).log_probability(a), Y),
    "Chart": (lambda a: ll.Chart(GRAMMAR, ["a"] * 3, a).marginals(), X[:4, :, None]),
    "FactorGraph sizes": (lambda a: ll.FactorGraph(a, []).marginals(), np.ones(2, int)),
    "FactorGraph scope": (lambda a: graph(scope=a).marginals(), Y[:2]),
    "FactorGraph table": (lambda a: graph(table=a).marginals(), X[:4]),
    "FactorGraph states": (lambda a: graph().log_probability(a), Y.reshape(3, 2)),
    "label_report": (lambda a: ll.metrics.label_report(a, Y[::-1]).micro, Y),
    "many_to_one": (lambda a: ll.metrics.many_to_one([Y[::-1]], [a]), Y),
    "span_f1": (lambda a: ll.metrics.span_f1([a], [Y], "plain"), Y),
    "error rate": (lambda a: ll.metrics.alignment_error_rate([a], [[(0, 1)]]), Y.reshape(3, 2)),
    "minimize": (lambda a: ll.solvers.minimize(objective(), a, **FEW).weights, Y),
    "gradient": (lambda a: objective().value_and_gradient(a), Y),
    "hessian_vector": (lambda a: objective().hessian_vector(a, a), Y),
    "y": (lambda a: ll.MaxEnt(**FEW).fit(X, a).weights_, Y),
    "soft y": (lambda a: ll.MaxEnt(**FEW).fit(X, a).weights_, np.eye(2)[Y]),
    "tags": (lambda a: ll.CRF(**FEW).fit([X], [a]).weights_, Y),
    "sample_weight": (lambda a: ll.MaxEnt(**FEW).fit(X, Y, a).weights_, Y + 0.0),
    "block": (lambda a: ll.MaxEnt(**FEW).fit([{"v": a}, {"v": X[0]}], [0, 1]).weights_, ROW),
    "vectors": (lambda a: ll.CRF(vectors(a), **FEW).fit([list("abcdef")], [Y]).weights_, X),
    "chosen": (lambda a: ll.Ranker(**FEW).fit([X] * 6, a).weights_, Y),
    "offset": (lambda a: fitted("Ranker").predict_proba([X], [a]), Y),
    "from_tables start": (lambda a: hmm(start=a), SQUARE[0]),
    "from_tables": (lambda a: hmm(transitions=a, emissions=a), SQUARE),
    "from_ising fields": (ising, ROW),
    "tables": (lambda a: network(a).log_probability([[0, 2]]), SQUARE),
    "HMM": (lambda a: ll.HMM().fit([a], [Y]).log_probability([Y]), Y),
    "FeatureHMM": (lambda a: ll.FeatureHMM(**FEW).fit([list("abcabc")], [a]).weights_, Y),
    "JointMaxEnt": (lambda a: ll.JointMaxEnt(np.asarray, a, **FEW).fit(X[:3]).weights_, X),
}
GRAMMAR = "S -> S S [1] | 'a' [1]"


def vectors(table):
    return ll.Templates(["word[0].vector(v)"], vectors={"v": (list("abcdef"), table)})


def network(table):
    states = {"a": range(4), "b": range(4)}
    return ll.BayesianNetwork({"a": [], "b": ["a"]}, states, {"a": SQUARE[2], "b": table})


def unaligned(a):
    moved = np.ndarray(a.shape, a.dtype, bytearray(a.nbytes + 1), 1)
    moved[...] = a
    return moved


LAYOUTS = {
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder()),
    "negative strides": lambda a: np.flip(np.flip(a).copy()),
    "gaps": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "Fortran": np.asfortranarray,
    "unaligned": unaligned,
    "read-only": lambda a: np.broadcast_to(a, a.shape),
    "nothing masked": np.ma.array,
}
TYPES = ["f4", "f2", "g", "i1", "u8", "?", "O"]
# What a call that wants numbers must refuse. Labels may be anything, and masked ones are hidden.
NOT_NUMBERS = {
    "complex": lambda a: a + 1j,
    "complex objects": lambda a: np.array([*(a + 1j).flat], object).reshape(a.shape),
    "dates": lambda a: a.astype(int).astype("M8[D]"),
    "records": lambda a: np.zeros(a.shape, "f8,f8"),
    "masked": lambda a: np.ma.masked_equal(a, 1),
    "too large for floats": lambda a: a.astype(int).astype(object) * 10**400,
}
TAKE_LABELS = {"label_report", "many_to_one", "span_f1", "error rate", "y", "tags", *NETWORKS}
TAKE_LABELS |= {"HMM", "FeatureHMM"}
WRONG_RANKS = {"scalar": lambda a: np.array(a.flat[0]), "deep": lambda a: np.stack([[a, a]] * 2)}
# Some calls can answer these.
OTHER_SHAPES = [lambda a: a[0], lambda a: a[:0], lambda a: a[..., :0], lambda a: a[..., :-1]]


def numbers(result):
    if isinstance(result, dict):
        return numbers(list(result.values()))
    if isinstance(result, list | tuple):
        return [number for part in result for number in numbers(part)]
    return [] if isinstance(result, str) else np.ravel(result).tolist()


def refuses(call, given):
    try:
        call(given)
    except REFUSED:
        return True
    return False


@pytest.mark.parametrize("name", CALLS)
def test_layouts_and_types_change_nothing(name):
    call, clean = CALLS[name]
    expected = numbers(call(clean))
    forms = {layout: change(clean) for layout, change in LAYOUTS.items()}
    forms |= {kind: clean.astype(kind) for kind in TYPES}
    for form, given in forms.items():
        # Only where integers are wanted may other types be refused.
        if not (form in TYPES and clean.dtype.kind == "i" and refuses(call, given)):
            assert numbers(call(given)) == pytest.approx(expected, abs=1e-9), form
        assert (given == clean).all()


@pytest.mark.parametrize("name", [name for name in CALLS if name.endswith(("predict", "softmax"))])
def test_a_stride_of_zero_changes_nothing(name):
    repeated = np.broadcast_to(ROW, X.shape)
    assert numbers(CALLS[name][0](repeated)) == numbers(CALLS[name][0](repeated.copy()))


@pytest.mark.filterwarnings("ignore:A column-vector y")
@pytest.mark.parametrize("name", CALLS)
def test_wrong_types_and_shapes_are_refused(name):
    call, clean = CALLS[name]
    wrong = {} if name in ("softmax", "logsumexp") else WRONG_RANKS
    wrong = wrong if name.partition(".")[0] in TAKE_LABELS else wrong | NOT_NUMBERS
    assert not [form for form, change in wrong.items() if not refuses(call, change(clean))]
    for change in (*OTHER_SHAPES, *NOT_NUMBERS.values()):
        refuses(call, change(clean))  # any other exception fails


def test_what_a_conversion_would_hide_is_refused():
    with pytest.raises(ValueError, match="out of range"):
        graph().log_probability(np.array([0, 2**64 - 1], np.uint64))
    with pytest.raises(ValueError, match="y has masked values"):
        ll.MaxEnt().fit(X, np.ma.masked_equal(Y, 1))


def changed(matrix, **changes):
    for name, change in changes.items():
        setattr(matrix, name, change(getattr(matrix, name)))
    return matrix


def halved_and_reversed(a):
    """Store each entry twice at half its value, with the columns of a row in descending order."""
    rows = sparse.csr_array(a[:, ::-1])
    arrays = np.repeat(rows.data / 2, 2), np.repeat(a.shape[1] - 1 - rows.indices, 2)
    return sparse.csr_array((*arrays, 2 * rows.indptr), a.shape)


def every_cell(a):
    return changed(sparse.csr_array(np.ones(a.shape)), data=lambda _: a.flatten())


def rows_with(change):
    return lambda a: changed(sparse.csr_array(a), data=change, indices=change, indptr=change)


SPARSE_FORMS = {
    **{
        kind: getattr(sparse, f"{kind}_array")
        for kind in ("csr", "csc", "coo", "lil", "dok", "dia")
    },
    "bsr": lambda a: sparse.bsr_array(a, blocksize=(1, 2)),
    "matrix of flags": lambda a: sparse.csr_matrix(a, dtype=bool),
    "int64": rows_with(lambda part: part.astype(np.int64)),
    "unsorted, repeated": halved_and_reversed,
    "repeated coordinates": lambda a: halved_and_reversed(a).tocoo(),
    "stored zeros": every_cell,
    **{name: rows_with(LAYOUTS[name]) for name in ("negative strides", "unaligned", "read-only")},
}


@pytest.mark.parametrize("name", MATRIX_CALLS)
def test_sparse_forms_change_nothing(name):
    call, clean = MATRIX_CALLS[name]
    expected = numbers(call(sparse.csr_array(clean)))
    for form, make in SPARSE_FORMS.items():
        assert numbers(call(make(clean))) == pytest.approx(expected, abs=1e-9), form


def with_item(place, value):
    def change(part):
        part = part.astype(np.int64)
        part[place] = value
        return part

    return change


def damaged(a):
    """Yield matrices that were changed after scipy had checked them."""
    indices = [with_item(0, value) for value in (-1, max(a.shape), 2**30, 2**32)]
    indices += [lambda part: part[:-1], lambda part: part + 0.5, lambda part: part[None]]
    starts = [*indices, with_item(1, -(2**30)), with_item(1, 2**30), with_item(-1, 2**30)]
    data = [lambda part: part[:-1], lambda part: part[None], lambda part: part + 1j]
    for kind in ("csr", "csc", "bsr"):
        for part, changes in {"indices": indices, "indptr": starts, "data": data}.items():
            yield from (changed(SPARSE_FORMS[kind](a), **{part: change}) for change in changes)
    for change in indices:
        yield changed(sparse.coo_array(a), coords=lambda both, f=change: (f(both[0]), both[1]))
        yield changed(sparse.coo_array(a), coords=lambda both, f=change: (both[0], f(both[1])))
    for kind in ("coo", "dia"):
        yield from (changed(SPARSE_FORMS[kind](a), data=change) for change in data)
    for columns, values in (([-1], [1]), ([2**30], [1]), ([2**70], [1]), ([0], [1] * 999)):
        matrix = sparse.lil_array(a)
        matrix.rows[0], matrix.data[0] = columns, values
        yield matrix


@pytest.mark.parametrize("name", MATRIX_CALLS)
def test_damaged_sparse_matrices_are_refused(name):
    call, clean = MATRIX_CALLS[name]
    for matrix in damaged(clean):
        with pytest.raises(ValueError, match=r"not a valid sparse|out of range|real numbers"):
            call(matrix)
