# The watchdog knows no tensors.
keel_layer(comm_watch UNITY COLD
  SOURCES address.cpp listener.cpp watch/*.cpp
  PUBLIC keel_base)

keel_layer(comm UNITY
  SOURCES c10_streams.cpp connect.cpp group.cpp layout.cpp c10d/nccl.cpp mesh.cpp mpi/version.cpp world.cpp local/channel.cpp
          local/shared_memory.cpp local/transport.cpp messages/message_group.cpp messages/progress.cpp
  PUBLIC keel_comm_watch keel_config LibTorch::LibTorch)
# Vectorises the loops that sum.
set_source_files_properties(messages/message_group.cpp PROPERTIES COMPILE_OPTIONS -O3)

if(KEEL_WITH_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED COMPONENTS CXX GLOBAL)
  target_sources(keel_comm PRIVATE mpi/transport.cpp)
  target_link_libraries(keel_comm PRIVATE MPI::MPI_CXX)
  target_compile_definitions(keel_comm PRIVATE KEEL_WITH_MPI)
endif()

# For accelerators. It is apart because c10d's headers are slow to compile.
keel_layer(comm_c10d UNITY COLD TENSORS
  SOURCES c10d/backend_group.cpp c10d/meeting.cpp c10d/store_group.cpp c10d/transport.cpp
  PUBLIC keel_comm)

if(KEEL_WITH_NCCL)
  if(NOT KEEL_WITH_CUDA)
    message(FATAL_ERROR "KEEL_WITH_NCCL needs KEEL_WITH_CUDA.")
  endif()
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${LibTorch_NVIDIA_INCLUDE_DIRS} REQUIRED NO_CACHE)
  find_path(CUBLAS_INCLUDE_DIR cublas_v2.h HINTS ${LibTorch_NVIDIA_INCLUDE_DIRS} ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} REQUIRED NO_CACHE)
  target_include_directories(keel_comm SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} "${NCCL_INCLUDE_DIR}"
                             "${CUBLAS_INCLUDE_DIR}" "${LibTorch_INCLUDE_DIR}/torch/csrc/api/include")
  target_compile_definitions(keel_comm PRIVATE USE_C10D_NCCL)
  target_link_libraries(keel_comm PRIVATE keel_comm_c10d)
endif()
