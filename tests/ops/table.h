// The table of operator cases. A new operator adds rows, and table_test.cpp checks its values, gradients, types,
// layouts and devices.
#pragma once

#include "support/operator_case.h"

namespace tessera::test {

using Table = std::vector<OperatorCase>;

void add_elementwise_cases(Table& table);
void add_shape_cases(Table& table);
void add_reduction_cases(Table& table);
void add_product_cases(Table& table);
void add_normalisation_cases(Table& table);
void add_pool_cases(Table& table);
void add_encoding_cases(Table& table);
void add_discounted_cases(Table& table);
void add_token_cases(Table& table);
void add_transformer_cases(Table& table);

}  // namespace tessera::test
