# The planish command, on the public headers alone. libplanish-lm hides its JSON and its buffers,
# so the command compiles them too.
pkg_check_modules(PLANISH_CLI_NEEDS REQUIRED IMPORTED_TARGET
    libcurl libcrypto libedit libutf8proc libmicrohttpd>=0.9.71)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS cli/*.c server/*.c src/support/*.c)
add_executable(planish_cli ${sources})
set_target_properties(planish_cli PROPERTIES OUTPUT_NAME planish)
target_include_directories(planish_cli PRIVATE . cli src ${PROJECT_BINARY_DIR}/page)
target_link_libraries(planish_cli PRIVATE planish-lm PkgConfig::PLANISH_CLI_NEEDS ${system_libraries})

# The server's page is compiled in, each file as a list of its bytes.
foreach(name page.html page.css page.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS server/page/${name})
  file(READ server/page/${name} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
  file(CONFIGURE OUTPUT page/${name}.inc CONTENT "${bytes}\n")
endforeach()

# The libraries lie beside it in the build folder, and in their own folder once installed.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
planish_search_path(planish_cli ${origin} ${origin}/${bin_to_lib})
