keel_layer(comm
  SOURCES group.cpp layout.cpp listener.cpp mesh.cpp world.cpp
  PUBLIC keel_config LibTorch::LibTorch)

if(KEEL_WITH_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED COMPONENTS CXX GLOBAL)
  target_sources(keel_comm PRIVATE mpi/progress.cpp mpi/transport.cpp)
  target_link_libraries(keel_comm PRIVATE MPI::MPI_CXX)
  target_compile_definitions(keel_comm PRIVATE KEEL_WITH_MPI)
  # Vectorises the loops that sum.
  set_source_files_properties(mpi/transport.cpp PROPERTIES COMPILE_OPTIONS -O3)
endif()
