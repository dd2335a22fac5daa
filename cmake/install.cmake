# What `make install` installs. Each file finds the others by relative paths, so the prefix can be
# chosen after the build, and moved afterwards.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/planish)
set(generated ${PROJECT_BINARY_DIR}/package)

# What the pkg-config files are filled in with.
cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
           OUTPUT_VARIABLE pkgconfig_to_prefix)
set(prefix "\${prefix}")
cmake_path(APPEND prefix ${CMAKE_INSTALL_LIBDIR} OUTPUT_VARIABLE libdir)
cmake_path(APPEND prefix ${CMAKE_INSTALL_INCLUDEDIR} OUTPUT_VARIABLE includedir)
list(JOIN system_libraries " " system_flags)

# Each target is exported alone, so that a project needs only what its own targets depend on.
function(planish_install_library name)
  foreach(target ${name} ${name}_static)
    get_target_property(component ${target} EXPORT_NAME)
    install(TARGETS ${target} EXPORT ${target}_export
            INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
    install(EXPORT ${target}_export NAMESPACE planish:: FILE ${component}-target.cmake
            DESTINATION ${package_folder})
  endforeach()
  configure_file(cmake/${name}.pc.in ${generated}/${name}.pc @ONLY)
  install(FILES ${generated}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

install(DIRECTORY include/planish DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
set(manual ${CMAKE_INSTALL_DATAROOTDIR}/doc/planish)
install(FILES LICENSE README.md DESTINATION ${manual})
install(DIRECTORY docs examples DESTINATION ${manual} PATTERN __pycache__ EXCLUDE)
planish_install_library(planish)
if(PLANISH_LM)
  planish_install_library(planish-lm)
endif()

configure_file(cmake/planish-config.cmake.in ${generated}/planish-config.cmake @ONLY)
write_basic_package_version_file(${generated}/planish-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES ${generated}/planish-config.cmake ${generated}/planish-config-version.cmake
        DESTINATION ${package_folder})

if(TARGET planish_cli)
  install(TARGETS planish_cli)
  configure_file(cli/planish.1.in ${generated}/planish.1 @ONLY)
  install(FILES ${generated}/planish.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  set(data ${CMAKE_INSTALL_DATAROOTDIR})
  install(FILES cli/completion/planish.bash DESTINATION ${data}/bash-completion/completions
          RENAME planish)
  install(FILES cli/completion/planish.zsh DESTINATION ${data}/zsh/site-functions RENAME _planish)
  install(FILES cli/completion/planish.fish DESTINATION ${data}/fish/vendor_completions.d)
endif()
