find_package(CLI11 CONFIG REQUIRED)

keel_layer(cli UNITY COLD
  SOURCES arguments.cpp check_command.cpp commands.cpp completion.cpp console.cpp plan_command.cpp rank.cpp relay.cpp
          run_commands.cpp tokenize.cpp
          launch/environment.cpp launch/hostfile.cpp launch/launcher.cpp launch/process.cpp launch/supervisor.cpp
  PUBLIC keel_compat keel_plan
  PRIVATE CLI11::CLI11)
if(KEEL_WITH_MPI)
  # The mpirun that belongs to the MPI library that keel links to.
  target_compile_definitions(keel_cli PRIVATE KEEL_MPIRUN="${MPIEXEC_EXECUTABLE}")
endif()
# Optimising the parser of the command line would double the time that it takes to compile.
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(keel main.cpp)
target_link_libraries(keel PRIVATE keel_cli)
