# Points the tool chain's clang at the standard library, the system headers and the linker that its g++ uses.
cmake_path(SET toolchain NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../.toolchain")
foreach(question sysroot libgcc-file-name prog-name=ld)
  execute_process(COMMAND "${toolchain}/bin/g++" -print-${question} OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  list(APPEND answers "${answer}")
endforeach()
list(POP_FRONT answers sysroot libgcc linker)
cmake_path(GET libgcc PARENT_PATH gcc_folder)
set(CMAKE_CXX_FLAGS_INIT "--sysroot=${sysroot} --gcc-install-dir=${gcc_folder} -isystem ${toolchain}/include")
set(CMAKE_EXE_LINKER_FLAGS_INIT "--ld-path=${linker} -L${toolchain}/lib -Wl,-rpath,${toolchain}/lib")
