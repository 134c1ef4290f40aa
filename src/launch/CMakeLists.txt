keel_layer(launch UNITY COLD TENSORS
  SOURCES *.cpp
  PUBLIC keel_run
  PRIVATE keel_public_headers)
if(KEEL_WITH_MPI)
  # The mpirun that belongs to the MPI library that keel links to.
  target_compile_definitions(keel_launch PRIVATE KEEL_MPIRUN="${MPIEXEC_EXECUTABLE}")
endif()
