"""The search for a graph, against direct counts and the enumeration of all graphs."""

import pickle
from functools import cache, partial
from itertools import combinations, cycle, permutations

import numpy as np
import pytest
from scipy.special import gammaln, xlogy

import loglin_core as ll
from tests.models.test_real_networks import bif
from tests.watching import assert_kernel_is_interruptible, unsanitized


def random_network(n, seed):
    """Return a network whose variables have two to four states, and up to three parents."""
    random = np.random.default_rng(seed)
    sizes, order, parents, tables = random.integers(2, 5, n), random.permutation(n), {}, {}
    for k, v in enumerate(order.tolist()):
        parents[v] = random.choice(order[:k], min(k, random.integers(4)), replace=False).tolist()
        tables[v] = random.dirichlet(np.full(sizes[v], 0.5), tuple(sizes[parents[v]]))
    return ll.BayesianNetwork(parents, dict(enumerate(sizes.tolist())), tables)


def family_score(rows, sizes, child, parents, weights=None, sample_size=None):
    """Return BIC, or with a sample size BDeu, from a whole table of counts."""
    shape = [sizes[v] for v in (*parents, child)]
    cells = np.ravel_multi_index(rows[:, [*parents, child]].T, shape)
    counts = np.bincount(cells, weights, np.prod(shape)).reshape(-1, shape[-1])
    totals = counts.sum(axis=1)
    if sample_size is None:
        fit = xlogy(counts, counts).sum() - xlogy(totals, totals).sum()
        return fit - np.log(totals.sum()) / 2 * (counts.size - len(counts))
    a, b = sample_size / counts.size, sample_size / len(counts)
    return (gammaln(counts + a) - gammaln(a)).sum() - (gammaln(totals + b) - gammaln(b)).sum()


def sampled(n, seed, n_rows=1000):
    net = random_network(n, seed)
    return net, np.array(net.sample(n_rows, random_state=0)), [*map(len, net.states_.values())]


def search(net=None, sample_size=None, **options):
    if sample_size:
        options |= {"criterion": "bdeu", "equivalent_sample_size": sample_size}
    return ll.BayesianNetwork("search", net and net.states_, **options)


def edges(model):
    return {(u, v) for v, parents in model.parents_.items() for u in parents}


@pytest.mark.parametrize("sample_size", [None, 0.01, 10])
@pytest.mark.parametrize("weights", ["none", "whole", "real"])
def test_scores_are_those_of_a_direct_count(sample_size, weights):
    random = np.random.default_rng(0)
    sizes = [40, 300, 33, 1, 32, 17, *random.integers(2, 12, 50).tolist()]  # in several blocks
    rows = np.minimum(random.geometric(0.3, (1500, len(sizes))) - 1, np.array(sizes) - 1)
    rows[:, :3] = random.integers(sizes[:3], size=(1500, 3))
    rows[:, 6:8], rows[:, 4] = rows[:, :1] % sizes[6:8], rows[:, -1]
    w = {"none": None, "whole": random.integers(0, 4, 1500), "real": random.random(1500)}[weights]
    options = {"criterion": "bdeu", "equivalent_sample_size": sample_size} if sample_size else {}
    given = {2: [0, 1], 6: [3, 4, 5, 7], 20: [10, 11, 12, 13, 14], 55: [2]}
    model = ll.BayesianNetwork(given, dict(enumerate(sizes)), **options).fit(rows)

    def direct(parents):
        return sum(family_score(rows, sizes, v, parents[v], w, sample_size) for v in parents)

    assert model.structure_score(rows, w) == pytest.approx(direct(model.parents_), 1e-11)
    model = search(model, sample_size, max_parents=1).fit(rows, None, w, lambda record: True)
    assert -model.objective_ == pytest.approx(direct(model.parents_), 1e-11)
    assert {frozenset((0, 6)), frozenset((4, 55))} <= set(map(frozenset, edges(model)))


@pytest.mark.parametrize("sample_size", [None, 2])
def test_no_change_of_one_edge_improves_the_result(sample_size):
    net, rows, sizes = sampled(20, 0)
    weights = np.random.default_rng(0).choice([0.3, 1.7, 2.1], len(rows))
    parents = search(net, sample_size).fit(rows, sample_weight=weights).parents_

    def ancestors(v):
        return {v}.union(*map(ancestors, parents[v]))

    def score(v, some):
        return family_score(rows, sizes, v, list(some), weights, sample_size)

    for u, v in permutations(parents, 2):
        if u in parents[v] or v not in ancestors(u):
            assert score(v, {*parents[v]} ^ {u}) < score(v, parents[v]) + 1e-6


@pytest.mark.parametrize("sample_size", [None, 5])
@pytest.mark.parametrize(
    "limits",
    [{}, {"max_parents": 1}, {"required": [(4, 0), (0, 2)], "forbidden": [(1, 3), (3, 1)]}],
)
@pytest.mark.parametrize("seed", range(2))
def test_on_five_variables_it_finds_the_best_of_all_graphs(sample_size, limits, seed):
    net, rows, sizes = sampled(5, seed)
    rows[:, 4] = (rows[:, 1] + rows[:, 2]) % 2 if seed else rows[:, 4]

    @cache
    def score(v, parents):
        is_allowed = (
            len(parents) <= limits.get("max_parents", 5)
            and all(u in parents for u, child in limits.get("required", ()) if child == v)
            and all((u, v) not in limits.get("forbidden", ()) for u in parents)
        )
        return family_score(rows, sizes, v, parents, None, sample_size) if is_allowed else -np.inf

    def best(v, before):
        return max(score(v, some) for k in range(5) for some in combinations(sorted(before), k))

    top = max(
        sum(best(v, order[:k]) for k, v in enumerate(order)) for order in permutations(range(5))
    )
    model = search(net, sample_size, **limits).fit(rows)
    found = sum(score(v, tuple(parents)) for v, parents in model.parents_.items())
    assert found == pytest.approx(top, 1e-12) == -model.objective_
    assert model.converged_ and model.solver_ == "search"


@pytest.mark.parametrize("seed", range(4))
def test_the_local_search_reaches_the_exact_optimum(seed):
    rows = sampled(10, seed, 3000)[1]
    padded = np.column_stack([rows, np.zeros(len(rows), int)])  # a constant scores 0
    exact, local = (ll.BayesianNetwork("search").fit(table) for table in (rows, padded))
    assert local.objective_ == pytest.approx(exact.objective_, 1e-12)
    assert exact.converged_ and local.converged_ is None


def test_the_local_search_obeys_its_limits_even_from_a_warm_start():
    net, rows, _ = sampled(16, 1)
    model = search(net).fit(rows)
    found, free = sorted(edges(model)), model.objective_
    required, forbidden = [found[0][::-1], found[5][::-1]], found[1:5]
    for warm in (True, False):
        model.set_params(required=required, forbidden=forbidden, max_parents=2, warm_start=warm)
        assert set(required) <= edges(model.fit(rows)) and not set(forbidden) & edges(model)
        assert max(map(len, model.parents_.values())) <= 2 and model.objective_ > free


def test_weights_equal_repeats_and_threads_change_nothing():
    net, rows, _ = sampled(90, 2, 4000)
    stop = partial(next, cycle([False, True]))  # after two rounds; a record is only its default
    repeats = np.arange(len(rows)) % 3
    one = search(net, n_threads=1).fit(rows, sample_weight=repeats, callback=stop)
    two = search(net, n_threads=2).fit(rows.repeat(repeats, 0), callback=stop)
    assert (one.parents_, one.objective_, one.n_iter_) == (two.parents_, two.objective_, 2)


def test_it_beats_the_true_graph_of_alarm(data):
    net = bif("alarm")[0]
    table = net.sample(5000, random_state=0).to_pandas()
    model = search().fit(table)
    assert model.structure_score(table) == pytest.approx(-model.objective_, 1e-12)
    assert net.structure_score(table) < -model.objective_
    assert len({*map(frozenset, edges(model))} ^ {*map(frozenset, edges(net))}) <= 8


@pytest.mark.parametrize("n", [6, 12])
def test_structural_em_uses_rows_with_hidden_cells(n):
    net, rows, _ = sampled(n, 3, 2000)
    hidden = np.where(np.random.default_rng(0).random(rows.shape) < 0.25, np.nan, rows)
    model, whole = search(net).fit(hidden), search(net).fit(rows)
    complete = search(net).fit(hidden[~np.isnan(hidden).any(axis=1)])

    def bic(fitted):  # of the observed cells
        free = sum(table.size - table.size // table.shape[-1] for table in fitted.tables_.values())
        return fitted.log_probability(hidden).sum() - np.log(len(rows)) / 2 * free

    reference = bic(ll.BayesianNetwork(whole.parents_, net.states_).fit(hidden))
    assert bic(model) > 1.005 * reference > bic(complete)
    assert model.history_[0]["solver"] == "structural em" and model.solver_ == "em"


def test_a_variable_without_a_column_keeps_its_required_edges():
    rows = np.random.default_rng(0).random((600, 3)) < np.repeat([[0.1], [0.9]], 300, 0)
    model = ll.BayesianNetwork("search", {"h": 2}, required=[("h", v) for v in "abc"])
    assert edges(model.fit(dict(zip("abc", rows.T, strict=True)))) == set(model.required)
    assert abs(model.tables_["a"][0, 0] - model.tables_["a"][1, 0]) > 0.7


def test_saving_checkpoints_and_the_progress_bar(tmp_path, capsys):
    net, rows, _ = sampled(12, 0)
    model = search(net, required={(0, 1)}, forbidden=np.array([[2, 3]]), verbose=True, n_init=2)
    model.fit(rows, callback=ll.Checkpoint(tmp_path / "early", 0)).save(tmp_path / "late")
    assert "search, objective" in capsys.readouterr().err
    for other in (*map(ll.load, tmp_path.iterdir()), pickle.loads(pickle.dumps(model))):
        assert other.parents_ == model.parents_ and other.score(rows) == model.score(rows)
        again = other.set_params(warm_start=True).fit(rows)
        assert again.history_[0]["objective"] <= model.objective_ + 1e-6


def test_no_huge_table_is_chosen():
    values = np.repeat(np.arange(3000), 2)
    table = {"a": values, "b": values[::-1], "c": values % 2}
    assert edges(search(sample_size=1).fit(table)) < {
        ("a", "c"),
        ("b", "c"),
        ("c", "a"),
        ("c", "b"),
    }
    with pytest.raises(ValueError, match="table of 'd' would have 27,000,000,000 cells"):
        search(required=[("a", "d"), ("b", "d")]).fit(table | {"d": values})


def test_required_edges_never_make_a_huge_table():
    rows = np.random.default_rng(0).integers(2, size=(50, 80))
    for parents, children in ((40, [79]), (79, [79]), (24, [77, 78, 79])):
        with pytest.raises(ValueError, match="limit for all such tables together is 67,108,864"):
            search(required=[(u, v) for u in range(parents) for v in children]).fit(rows)
    # Neither set of parents is too large, but the two together are.
    rows = [[None] + [0] * 30, *rows[:4, :31].tolist(), [1] * 31]
    model = ll.BayesianNetwork({30: range(15)}, dict.fromkeys(range(31), 2), max_iter=1, tol=1e9)
    model.fit(rows[1:]).set_params(parents="search", warm_start=True)
    model.set_params(required=[(u, 30) for u in range(15, 30)]).fit(rows, callback=lambda _: True)
    assert model.tables_[30].size <= 2**22


@unsanitized
def test_ctrl_c_stops_a_long_search():
    rows = np.cumsum(np.random.default_rng(0).random((2000, 500)) < 0.1, axis=1) % 40
    assert_kernel_is_interruptible(partial(search(sample_size=1, n_threads=1).fit, rows), 0.5)


def test_bad_input():
    table = {"a": [0, 1] * 5, "b": [0, 0, 1, 1, 1] * 2, "c": [1] * 10}
    for options, message in [
        ({"required": [("a", "b"), ("b", "c"), ("c", "a")]}, "required edges form a cycle: '.' ->"),
        ({"required": [("a", "a")]}, "required edges form a cycle"),
        ({"required": [("a", "b")], "forbidden": [["a", "b"]]}, "both required and forbidden"),
        ({"required": [("a", "b")], "max_parents": 0}, "'b' has more required parents"),
        ({"forbidden": [("a", "z")]}, "there is no variable 'z'"),
        ({"required": ("ab", "bc")}, r"list of pairs \(parent, child\), found 'ab'"),
        ({"required": {"a": ["b"]}}, "not a dict"),
        ({"required": zip("ab", "bc", strict=True)}, "required is an iterator"),
        ({"parents": {"a": iter("b")}}, "parents of 'a' is an iterator"),
        ({"criterion": "aic"}, "criterion must be one of"),
        ({"equivalent_sample_size": 0}, "must be at least"),
        ({"parents": "tabu"}, "a dict or 'search'"),
        ({"parents": None, "max_parents": 2}, "need parents='search'"),
        ({"tables": {"a": [0.5, 0.5]}}, "tables need given parents"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            search().set_params(**options).fit(table)
    for column in (range(10), [None, *"abcdefghi"]):
        with pytest.raises(ValueError, match="'id' has a different value in nearly every row"):
            search().fit(table | {"id": column})
    with pytest.raises(ValueError, match="scale the weights"):
        search().fit(table, sample_weight=0.1)
    with pytest.raises(ValueError, match="item 1: 'b' is hidden"):
        search().fit(table).structure_score([[0, 0, 1], [0, None, 1]])
    assert search().fit([[3]]).parents_ == {0: []}


def test_the_command(run, write):
    file = write(
        "rain,wet,hose\n" + "no,no,no\nyes,yes,no\nno,yes,yes\nyes,yes,yes\n" * 30, "a.csv"
    )
    train = "train", "bayesiannetwork", file, "-o", "net", "--parents", "search"
    run(*train, "--criterion", "bdeu", "--forbidden", "WET:hose,wet:rain")
    assert edges(ll.load("net")) == {("rain", "wet"), ("hose", "wet")}
    run(*train, "--required", "wet:rain", "--max-parents", 1)
    assert ll.load("net").parents_["rain"] == ["wet"]
    assert "form a cycle" in run(*train, "--required", "wet:rain,rain:wet", status=2)
