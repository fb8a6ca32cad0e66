from loglin_core._native.features import StringTable
from loglin_core.support.normalization import normalized, normalized_table


def test_equivalent_strings_of_a_table_merge():
    table, numbers = normalized_table(StringTable(["e\u0301", "a", "\xe9"]), "NFC")
    assert list(table) == ["\xe9", "a"] and numbers.tolist() == [0, 1, 0]
    assert normalized_table(StringTable(["\xe9", "京都"]), "NFC") is None
    assert normalized_table(StringTable(["e\u0301"]), None) is None


def test_the_strings_of_a_tuple_are_normalised():
    assert normalized(("e\u0301", 3), "NFC") == ("\xe9", 3)
