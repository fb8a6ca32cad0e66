"""N-gram counts and models. A vocabulary always opens with <unk>, <s> and </s>."""

MARKS = ("<unk>", "<s>", "</s>")

include "ngram_tables.pxi"
include "ngram_training.pxi"
include "ngram_queries.pxi"
