# Runs the programs of features/regex.py: all their threads in step, a character at a time.

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uint8_t
from libcpp.vector cimport vector

from .glue cimport Index


cdef enum Operation:
    CHARACTER, ASSERT, FORK, JUMP, ACCEPT


cdef struct Instruction:
    Operation operation
    Index first  # a test, or the preferred target
    Index second


cdef struct RegexThread:
    Index instruction
    Index start  # of its match


@cython.final
cdef class RegexMachine:
    """A function from a word to its first match or None; with `only_tests`, to "true" or "false".

    `tests` holds the `match` method of `re` for each class of characters and each assertion.
    """

    cdef vector[Instruction] program
    cdef list tests
    cdef vector[uint8_t] ascii  # for each test, whether it takes each of 128 characters
    cdef bint only_tests

    def __cinit__(self, list program not None, list tests not None, bint only_tests):
        cdef Index k, n = len(program)
        cdef int operation
        for k, (operation, first, second) in enumerate(program):
            if operation in (FORK, JUMP):
                first, second = k + first, k + second
            limit = n + 1 if operation in (FORK, JUMP) else len(tests)
            if not (0 <= operation < ACCEPT and 0 <= first < limit and 0 <= second < limit):
                raise ValueError("the program is damaged")
            self.program.push_back(Instruction(<Operation>operation, first, second))
        self.program.push_back(Instruction(ACCEPT, 0, 0))
        self.tests, self.only_tests = tests, only_tests
        self.ascii = [test(chr(k)) is not None for test in tests for k in range(128)]

    def __call__(self, str word not None):
        cdef vector[RegexThread] threads, following
        cdef vector[Index] seen, stack  # the last position at which each instruction had a thread
        cdef RegexThread thread
        cdef Instruction step
        cdef Index at, start = -1, end = -1, n = len(word)
        seen.assign(self.program.size(), -1)
        for at in range(n + 1):
            if start < 0:
                self.add(threads, RegexThread(0, at), word, at, seen, stack)
            for thread in threads:  # by falling preference
                step = self.program[thread.instruction]
                if step.operation == ACCEPT:
                    start, end = thread.start, at
                    break
                if at < n and self.takes(step.first, word, at):
                    thread.instruction += 1
                    self.add(following, thread, word, at + 1, seen, stack)
            threads.swap(following)
            following.clear()
            PyErr_CheckSignals()
        if self.only_tests:
            return "false" if start < 0 else "true"
        return None if start < 0 else word[start:end]

    cdef inline bint takes(self, Index test, str word, Index at) except -1:
        cdef Index code = <Py_UCS4>word[at]
        if code < 128:
            return self.ascii[128 * test + code]
        return self.tests[test](word, at) is not None

    cdef int add(
        self, vector[RegexThread]& threads, RegexThread thread, str word, Index at,
        vector[Index]& seen, vector[Index]& stack
    ) except -1:
        """Append the threads that one leads to before it next reads a character."""
        cdef Instruction step
        stack.push_back(thread.instruction)
        while not stack.empty():
            thread.instruction = stack.back()
            stack.pop_back()
            if seen[thread.instruction] == at:
                continue
            seen[thread.instruction], step = at, self.program[thread.instruction]
            if step.operation == FORK:
                stack.push_back(step.second)
            if step.operation in (FORK, JUMP):
                stack.push_back(step.first)
            elif step.operation != ASSERT:
                threads.push_back(thread)
            elif self.tests[step.first](word, at) is not None:
                stack.push_back(thread.instruction + 1)
        return 0
