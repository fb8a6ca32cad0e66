"""Errors for arguments that a constructor or a method does not take."""

import pytest

import loglin_core as ll
from loglin_core.compat import sklearn_crfsuite
from tests.models.examples import ALL


@pytest.mark.parametrize(
    ("kind", "name", "meant"),
    [
        (ll.CRF, "c2", "'l2'"),
        (ll.MEMM, "c1", "'l1'"),
        (ll.CRF, "max_iterations", "'max_iter'"),
        (ll.CRF, "all_possible_transitions", "'transition_pairs'"),
        (ll.CRF, "template", "'templates'"),
        (ll.MaxEnt, "C", r"'l2', where l2 = 1 / \(2 C\)"),
        (ll.LogisticRegression, "l2", "'C', where"),
        (ll.LogisticRegression, "penalty", "'l1_ratio'"),
        (ll.HMM, "n_components", "'n_hidden'"),
        (ll.RBM, "n_iter", "'max_iter'"),
        (ll.TextFeatures, "ngram_range", "'ngrams'"),
        (sklearn_crfsuite.CRF, "l2", "'c2'"),
    ],
)
def test_the_name_of_another_library_leads_to_ours(kind, name, meant):
    message = f"^{kind.__name__} has no parameter '{name}'; did you mean {meant}"
    with pytest.raises(TypeError, match=message):
        kind(**{name: 1})
    with pytest.raises(ValueError, match=message):
        kind().set_params(**{name: 1})


@pytest.mark.parametrize("name", ALL)
def test_errors_name_the_public_class(name):
    model = ALL[name]()[0]
    kind, owner = type(model), f"^{type(model).__name__}"
    with pytest.raises(TypeError, match=f"{owner} has no parameter 'n_jobs'.* mean 'n_threads'"):
        kind(n_jobs=2)
    with pytest.raises(TypeError, match=f"{owner} has no parameter 'zzz'; it has"):
        kind(zzz=2)
    with pytest.raises(TypeError, match=rf"{owner}\(\) takes"):
        kind(*range(30))
    with pytest.raises(TypeError, match=rf"{owner}\.fit\(\) missing"):
        model.fit()


def test_methods_and_nested_parameters_get_suggestions_too():
    with pytest.raises(TypeError, match=r"^CRF\.fit has no parameter 'X_dev'.* mean 'validation'"):
        ll.CRF().fit([], [], X_dev=[])
    with pytest.raises(ValueError, match="did you mean 'ngrams'"):
        ll.MaxEnt(features=ll.TextFeatures()).set_params(features__ngram_range=(1, 2))
