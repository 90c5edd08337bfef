// The parts of `tessera._native`, which only the package's own Python calls.
#pragma once

#include <nanobind/nanobind.h>

namespace tessera::python {

namespace nb = nanobind;

void bind_operators(nb::module_& module);
void bind_head(nb::module_& module);
void bind_runs(nb::module_& module);

}  // namespace tessera::python
