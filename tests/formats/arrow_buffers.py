"""Arrow columns of each form, whose buffers the fuzzer damages as if they were a file."""

import ctypes
from functools import cache
from itertools import product

import loglin_core as ll

ROWS = [["€", "a string of some length", "a"], None, [], ["c", "another of some length"]] * 2
STRINGS = ["string", "large_string", "string_view", "dictionary"]
LISTS = [None, "list_", "large_list", "list_view", "large_list_view"]


def column(strings, lists):
    import pyarrow as pa

    is_coded = strings == "dictionary"
    kind = pa.dictionary(pa.int16(), pa.string()) if is_coded else getattr(pa, strings)()
    if lists is None:
        return pa.array([(row and " ".join(row)) or None for row in ROWS], kind)
    return pa.array(ROWS, getattr(pa, lists)(kind))


def sound():
    """Return the buffers of each form, end to end."""
    forms = product(STRINGS, LISTS)
    return {form: b"".join(filter(None, column(*form).buffers())) for form in forms}


@cache
def calls(is_nested):
    X, y = [["a", "€"], ["c"]], [["A", "B"], ["A"]]
    lm, aligner = ll.NGram(2, "witten-bell").fit(X), ll.Aligner("ibm1").fit(X, y)
    shared = [lm.log_probability, lm.fit, lambda rows: aligner.predict(rows, rows, output="arrow")]
    if is_nested:
        return [*shared, ll.CRF("words").fit(X, y).predict, ll.HMM().fit(X, y).predict]
    classifier = ll.MaxEnt(features=ll.TextFeatures()).fit(["aa bb", "cc"], [0, 1])
    extractor = ll.SpanExtractor().fit(["aa bb"], [[(0, 2, "A")]])
    return [*shared, classifier.predict, extractor.predict]


def read(path, form):
    array, data = column(*form), path.read_bytes()
    for buffer in filter(None, array.buffers()):
        part, data = data[: buffer.size], data[buffer.size :]
        ctypes.memmove(buffer.address, part, len(part))
    # Arrow's C interface gives no sizes of buffers, so the outer offsets must be trusted.
    try:
        array.validate()
    except IndexError as error:
        raise ValueError(error) from None
    each = calls(form[1] is not None)
    each[sum(path.read_bytes()) % len(each)](array)
