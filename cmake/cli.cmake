# The planish command, on the public headers alone.
pkg_check_modules(CLI_DEPENDENCIES REQUIRED IMPORTED_TARGET libcurl libedit json-c)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS cli/*.c)
add_executable(planish_cli ${sources})
set_target_properties(planish_cli PROPERTIES OUTPUT_NAME planish)
target_include_directories(planish_cli PRIVATE cli)
target_link_libraries(planish_cli PRIVATE planish-lm PkgConfig::CLI_DEPENDENCIES m)
