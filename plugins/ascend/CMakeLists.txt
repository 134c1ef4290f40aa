option(KEEL_WITH_ASCEND "Build the device `ascend`; needs libtorch_npu, which TorchNpu_ROOT points at" OFF)
if(NOT KEEL_WITH_ASCEND)
  return()
endif()

find_path(TorchNpu_INCLUDE_DIR torch_npu/csrc/libs/init_npu.h HINTS "${TorchNpu_ROOT}/include" REQUIRED)
find_library(TorchNpu_LIBRARY torch_npu HINTS "${TorchNpu_ROOT}/lib" REQUIRED)
find_library(AscendCL_LIBRARY ascendcl HINTS "$ENV{ASCEND_HOME_PATH}/lib64" REQUIRED)

keel_plugin(device_ascend SOURCES ascend.cpp LIBRARIES "${TorchNpu_LIBRARY}" "${AscendCL_LIBRARY}")
target_include_directories(keel_device_ascend SYSTEM PRIVATE
  "${TorchNpu_INCLUDE_DIR}" "${TorchNpu_INCLUDE_DIR}/third_party/acl/inc" "${TorchNpu_INCLUDE_DIR}/third_party/hccl/inc"
  "${LibTorch_INCLUDE_DIR}/torch/csrc/api/include" "${LibTorch_INCLUDE_DIR}/torch/csrc/distributed")
# BUILD_LIBTORCH keeps Python out of torch_npu's headers.
target_compile_definitions(keel_device_ascend PRIVATE KEEL_WITH_ASCEND BUILD_LIBTORCH)
install(TARGETS keel_device_ascend LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}/keel")
