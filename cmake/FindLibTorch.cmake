# Defines LibTorch::LibTorch from a conda environment or, with LibTorch_ROOT set to the `torch`
# folder, from a pip-installed PyTorch. LibTorch's own package file is avoided because it asks for
# the CUDA compiler and for packages that keel does not use.
find_path(LibTorch_INCLUDE_DIR ATen/core/Tensor.h)
find_library(LibTorch_CPU_LIBRARY torch_cpu)
find_library(LibTorch_C10_LIBRARY c10)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(
  LibTorch REQUIRED_VARS LibTorch_CPU_LIBRARY LibTorch_C10_LIBRARY LibTorch_INCLUDE_DIR)

if(LibTorch_FOUND AND NOT TARGET LibTorch::LibTorch)
  add_library(LibTorch::LibTorch INTERFACE IMPORTED)
  target_include_directories(LibTorch::LibTorch INTERFACE "${LibTorch_INCLUDE_DIR}")
  target_compile_definitions(LibTorch::LibTorch INTERFACE AT_PER_OPERATOR_HEADERS)
  target_link_libraries(LibTorch::LibTorch INTERFACE "${LibTorch_CPU_LIBRARY}" "${LibTorch_C10_LIBRARY}")

  get_filename_component(library_dir "${LibTorch_CPU_LIBRARY}" DIRECTORY)
  find_library(LibTorch_CUDA_LIBRARY torch_cuda PATHS "${library_dir}" NO_DEFAULT_PATH)
  find_library(LibTorch_C10_CUDA_LIBRARY c10_cuda PATHS "${library_dir}" NO_DEFAULT_PATH)
  if(LibTorch_CUDA_LIBRARY)
    # The CUDA kernels register themselves when their library loads; no symbol of it is named.
    target_link_libraries(
      LibTorch::LibTorch INTERFACE "-Wl,--push-state,--no-as-needed" "${LibTorch_CUDA_LIBRARY}"
                                   "${LibTorch_C10_CUDA_LIBRARY}" "-Wl,--pop-state")
  endif()
endif()
