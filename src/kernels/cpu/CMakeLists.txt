find_package(hwy CONFIG REQUIRED GLOBAL)
find_package(OpenMP REQUIRED GLOBAL)

keel_layer(kernels_cpu
  SOURCES attention.cpp attention_backward.cpp attention_tile.cpp blocked_product.cpp cpu_kernels.cpp gemm.cpp
          matrix_ops.cpp pair_ops.cpp patch_work.cpp peak.cpp row_ops.cpp softmax_ops.cpp stage.cpp
          workspace.cpp
  PUBLIC keel_base LibTorch::LibTorch
  PRIVATE hwy::hwy OpenMP::OpenMP_CXX)
