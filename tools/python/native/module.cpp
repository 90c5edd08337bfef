#include <tessera/core/device.h>
#include <tessera/core/log.h>
#include <tessera/core/threads.h>

#include "bindings.h"

namespace tessera::python {
namespace {

/// A message may name a file, whose bytes need not be UTF-8.
nb::object as_message(std::string_view bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "backslashreplace"));
}

nb::object from_messages(const char* name) { return nb::module_::import_("tessera._messages").attr(name); }

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  const auto raise = [](const char* type, const Error& error) {
    const nb::object python_type = from_messages(type);
    PyErr_SetObject(python_type.ptr(), as_message(error.what()).ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const InputError& error) {
    raise("InputError", error);
  } catch (const OutOfMemory& error) {
    raise("OutOfMemory", error);
  } catch (const Error& error) {
    raise("Error", error);
  }
}

/// A notebook shows what goes through Python, and not the process's own standard error.
void log_through_python(LogLevel level, std::string_view message) {
  if (!nb::is_alive()) return;
  const nb::gil_scoped_acquire gil;
  try {
    constexpr const char* methods[] = {"info", "warning", "error"};
    from_messages("logger").attr(methods[static_cast<int>(level)])(as_message(message));
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("tessera's log");
  }
}

}  // namespace
}  // namespace tessera::python

NB_MODULE(_native, module) {
  using namespace tessera;
  using namespace tessera::python;
  nb::set_leak_warnings(false);  // PyTorch's registry keeps the operators, and so these functions, until the end
  nb::register_exception_translator(translate_error);
  set_log_sink(log_through_python);

  module.def("cuda_available", cuda_available, "Whether Tessera was built with CUDA, and has a GPU that it can use.");
  module.def("get_num_threads", cpu_threads, "How many threads Tessera's CPU operators use.");
  module.def("set_num_threads", set_cpu_threads, nb::arg("count"), "Sets that number, for Tessera alone.");
  bind_operators(module);
  bind_head(module);
  bind_runs(module);
}
