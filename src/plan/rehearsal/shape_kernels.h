#pragma once

#include <memory>

namespace keel {

/// LibTorch leaves many operations' Meta kernels to Python. While the result lives, keel's own stand in for the
/// common ones.
std::shared_ptr<void> register_shape_kernels();

}  // namespace keel
