// Element-wise operators. Operands broadcast as in NumPy, and share one type and one device: nothing is promoted.
#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

/// A tensor, or a number that takes the other operand's type. Beside an integer tensor it must be one of its values.
struct Operand {
  Operand(Tensor tensor) : tensor(std::move(tensor)), is_number(false) {}
  Operand(double number) : number(number) {}

  Tensor tensor;
  double number = 0;
  bool is_number = true;
};

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
/// For floating types only.
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator-(const Tensor& x);

/// A NaN wins. Equal operands share the gradient.
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);

/// These give bool tensors.
Tensor operator==(const Operand& a, const Operand& b);
Tensor operator!=(const Operand& a, const Operand& b);
Tensor operator<(const Operand& a, const Operand& b);
Tensor operator<=(const Operand& a, const Operand& b);
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);
Tensor isfinite(const Tensor& x);

/// These take bool tensors.
Tensor operator&(const Tensor& a, const Tensor& b);
Tensor operator|(const Tensor& a, const Tensor& b);
Tensor operator!(const Tensor& x);

/// `a` where the bool `condition` holds, else `b`. At least one of them is a tensor.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);
/// Limits `x` to [low, high]. The gradient passes on the bounds too.
Tensor clamp(const Tensor& x, double low, double high);

/// These take floating tensors.
Tensor abs(const Tensor& x);
Tensor square(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor pow(const Tensor& x, double exponent);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor relu(const Tensor& x);

/// Zeroes each element with `probability`, drawn from the device's generator, and scales the rest to keep the mean.
Tensor dropout(const Tensor& x, double probability);

}  // namespace tessera
