# Each tests/fuzz/fuzz_*.c is one libFuzzer program, built into fuzz/ of the build folder. This file
# comes before the libraries, so that they are instrumented too.
if(NOT CMAKE_C_COMPILER_ID MATCHES "Clang")
  message(FATAL_ERROR "PLANISH_FUZZ needs clang: set CMAKE_C_COMPILER")
endif()
add_compile_options(-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -g1)
add_link_options(-fsanitize=address,undefined)

# No parser reaches the kernels, and instrumenting their unrolled loops takes minutes.
file(GLOB_RECURSE kernels src/backends/*.c)
set_source_files_properties(${kernels} PROPERTIES COMPILE_FLAGS -fno-sanitize=all)

file(GLOB programs CONFIGURE_DEPENDS tests/fuzz/fuzz_*.c)
foreach(program ${programs})
  get_filename_component(name ${program} NAME_WE)
  add_executable(${name} ${program})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY fuzz)
  target_include_directories(${name} PRIVATE src)
  target_link_libraries(${name} PRIVATE planish-lm_internal)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()

# The server's part that reads requests and writes replies.
file(GLOB sources CONFIGURE_DEPENDS server/request/*.c server/dialects/*.c)
target_sources(fuzz_request PRIVATE ${sources} server/reply/reply.c)
target_include_directories(fuzz_request PRIVATE .)
