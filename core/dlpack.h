// Shares tensors with other frameworks, without a copy. A build without DLPack's header throws from each conversion.
// None waits for a GPU: the two sides use one stream, or the receiver waits for the giver's.
#pragma once

#include <tessera/core/tensor.h>

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace tessera {

bool dlpack_available();

/// `tensor`'s elements, outside autograd. They live at least until the receiver calls the result's `deleter`.
DLManagedTensor* to_dlpack(const Tensor& tensor);

/// Takes `managed` over. Its `deleter` runs when the last view of the result is gone, or before this refuses it.
Tensor from_dlpack(DLManagedTensor* managed);

/// The same with the struct of DLPack 1. Another major version is refused. A tensor that is flagged as read-only is
/// taken, and the caller must then not make it a destination.
DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& tensor);
Tensor from_dlpack_versioned(DLManagedTensorVersioned* managed);

}  // namespace tessera
