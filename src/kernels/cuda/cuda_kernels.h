#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/reporter.h"
#include "kernels/cuda/parts.h"
#include "kernels/kernels.h"

namespace keel {

/// Whether this build can run them on a GPU.
bool has_cuda_kernels();

/// That GPU's compute capability, such as 90; 0 in a build without them.
int cuda_architecture(int index);
/// Its name, or nothing in such a build.
std::string cuda_device_name(int index);
/// NVIDIA's figure for dense products in `dtype` on a GPU of that name, in operations a second; 0 if keel has none.
double nominal_peak(std::string_view device_name, at::ScalarType dtype);

/// keel's CUDA kernels and ATen's fused ones, on the current stream. Each is first compared with its portable version
/// in `dtype`, and dropped with a warning if they differ. On the CPU device they are emulated, slowly, for tests.
std::unique_ptr<Kernels> make_cuda_kernels(at::Device device, at::ScalarType dtype, Reporter& reporter);

/// The same code on Meta tensors, in any build: it takes the workspaces and the fall-backs that it would on a GPU of
/// that compute capability, such as 90.
std::unique_ptr<Kernels> make_cuda_kernels_for_rehearsal(int architecture, const cuda::Parts& dropped = {});

/// The kernel in which such a GPU runs this attention.
cuda::AttentionKernel cuda_attention_kernel(const Attention& attention, const QueryKeyValue& inputs, int architecture,
                                            const cuda::Parts& dropped = {});

}  // namespace keel
