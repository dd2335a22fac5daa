# The Vulkan back end. Each shader is compiled to SPIR-V and embedded; the loader is opened at run
# time, so only Vulkan's headers are needed.
option(PLANISH_VULKAN "Build the Vulkan back end if glslc and Vulkan's headers are present" ON)
if(NOT PLANISH_VULKAN)
  return()
endif()
find_program(PLANISH_GLSLC glslc HINTS ENV VULKAN_SDK PATH_SUFFIXES bin)
if(NOT PLANISH_GLSLC)
  message(STATUS "glslc was not found: building without the Vulkan back end")
  return()
endif()
get_filename_component(glslc_folder ${PLANISH_GLSLC} DIRECTORY)
find_path(PLANISH_VULKAN_INCLUDE vulkan/vulkan_core.h HINTS ${glslc_folder}/../include)
if(NOT PLANISH_VULKAN_INCLUDE)
  message(STATUS "Vulkan's headers were not found: building without the Vulkan back end")
  return()
endif()

set(folder ${PROJECT_BINARY_DIR}/vulkan)
set(glslc ${PLANISH_GLSLC} --target-env=vulkan1.2 -I${PROJECT_SOURCE_DIR}/src
          $<$<BOOL:${PLANISH_WERROR}>:-Werror>)
file(GLOB_RECURSE shaders CONFIGURE_DEPENDS src/backends/vulkan/*.comp)

set(modules "")
set(embedded "")
set(table "")
foreach(shader ${shaders})
  get_filename_component(name ${shader} NAME_WE)
  set(module ${folder}/${name}.spv)
  add_custom_command(
    OUTPUT ${module}
    COMMAND ${glslc} -std=460 -MD -MF ${module}.d -o ${module} ${shader}
    DEPENDS ${shader}
    DEPFILE ${module}.d
    COMMENT "Compiling shader ${name}"
    COMMAND_EXPAND_LISTS VERBATIM)
  list(APPEND modules ${module})
  string(APPEND embedded "PLN_EMBED(${name}, \"${module}\")\n")
  string(APPEND table "    {\"${name}\", ${name}_words, ${name}_end},\n")
endforeach()
configure_file(src/backends/vulkan/device/shaders.c.in ${folder}/shaders.c @ONLY)
set_source_files_properties(${folder}/shaders.c PROPERTIES OBJECT_DEPENDS "${modules}")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/backends/vulkan/*.c)
target_sources(planish_objects PRIVATE ${sources} ${folder}/shaders.c)
# Other libraries' headers may lie beside Vulkan's, so only these files get that folder.
set(header_flags "")
if(NOT PLANISH_VULKAN_INCLUDE IN_LIST CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES)
  set(header_flags -isystem ${PLANISH_VULKAN_INCLUDE})
endif()
set_source_files_properties(${sources} ${folder}/shaders.c PROPERTIES COMPILE_OPTIONS "${header_flags}")
set_property(SOURCE src/runtime/device.c APPEND PROPERTY COMPILE_DEFINITIONS PLN_WITH_VULKAN)

# These tests need a Vulkan device, so scripts/test-vulkan runs them rather than ctest.
if(PLANISH_TESTS)
  set(shader ${PROJECT_SOURCE_DIR}/tests/vulkan/flip.comp)
  add_custom_command(OUTPUT ${folder}/flip.inc DEPENDS ${shader}
                     COMMAND ${glslc} -mfmt=num -o ${folder}/flip.inc ${shader}
                     COMMAND_EXPAND_LISTS VERBATIM)
  foreach(test test_vulkan test_vulkan_drivers)
    add_executable(${test} tests/vulkan/${test}.c)
    set_target_properties(${test} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
    target_include_directories(${test} PRIVATE src ${folder})
    target_compile_options(${test} PRIVATE ${header_flags})
    target_link_libraries(${test} PRIVATE planish_internal PkgConfig::CMOCKA)
  endforeach()
  target_sources(test_vulkan PRIVATE ${folder}/flip.inc)
endif()
