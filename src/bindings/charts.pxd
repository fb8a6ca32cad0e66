from . cimport records as c


cdef c.Rules rules_of(object rules) except *
cdef c.Sentences sentences_of(object sentences, const c.Rules& rules) except *
cdef c.Derivations derivations_of(starts, nodes, word_starts, const c.Rules& rules) except *
