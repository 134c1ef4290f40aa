find_package(Parquet CONFIG REQUIRED)
include(GNUInstallDirs)

# The module lies at the same place relative to the program in the build folder and once installed.
file(RELATIVE_PATH module_folder "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}/keel")
cmake_path(SET built_folder NORMALIZE "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${module_folder}")

add_library(keel_arrow MODULE arrow_rows.cpp)
target_include_directories(keel_arrow PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(keel_arrow PRIVATE Parquet::parquet_shared)
set_target_properties(keel_arrow PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${built_folder}" CXX_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS keel_arrow LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}/keel")

add_dependencies(keel_data keel_arrow)
set(arrow_module "${module_folder}/$<TARGET_FILE_NAME:keel_arrow>" PARENT_SCOPE)
