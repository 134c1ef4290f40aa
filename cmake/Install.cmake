# What `cmake --install` puts under the prefix. Settings.cmake gives the folders and the library search path.
install(TARGETS keel keel_library)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/examples" DESTINATION "${CMAKE_INSTALL_DATADIR}/keel")

# The program prints its own completion script, so the two cannot disagree.
function(keel_install_completion shell folder name)
  set(script "${PROJECT_BINARY_DIR}/completion.${shell}")
  install(CODE "execute_process(COMMAND [[$<TARGET_FILE:keel>]] completion ${shell}
                                OUTPUT_FILE [[${script}]] COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES "${script}" DESTINATION "${CMAKE_INSTALL_DATADIR}/${folder}" RENAME "${name}")
endfunction()

keel_install_completion(bash bash-completion/completions keel)
keel_install_completion(zsh zsh/site-functions _keel)
keel_install_completion(fish fish/vendor_completions.d keel.fish)
