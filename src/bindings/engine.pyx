"""The CPU variant in use, and its kernels, objectives and solvers.

Every size and index is checked here. The parts are one module, since each module takes seconds
to compile, whatever it holds.
"""

include "kernels.pxi"
include "second_order.pxi"
include "series.pxi"
include "charts.pxi"
include "graphs.pxi"
include "span_charts.pxi"
include "training.pxi"
