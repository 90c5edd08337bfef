// What the `use` lines of tests/golden/release1/api.txt are written in. They are compiled and linked, and never run.
#pragma once

#include <cstdlib>
#include <type_traits>

/// Any value of the type.
template <class T>
T&& an() {
  std::abort();
}

/// Compiles only if `field` is of the type.
template <class T>
void has(T& /*field*/) {}

/// The head of a new function with the given result type.
#define USE(...) std::type_identity_t<__VA_ARGS__> USE_NAME(__LINE__)()
#define USE_NAME(line) USE_JOIN(use_, line)
#define USE_JOIN(first, second) first##second
