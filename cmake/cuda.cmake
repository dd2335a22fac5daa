# The CUDA back end. Each file of kernels is compiled for Hopper and for the other cards, and
# embedded; the driver is opened at run time, so nothing of CUDA's is linked.
set(PLANISH_NVCC_FLAGS "" CACHE STRING "More flags for nvcc")
if(NOT PLANISH_CUDA)
  return()
endif()
find_program(PLANISH_NVCC nvcc HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin)
if(NOT PLANISH_NVCC)
  message(STATUS "nvcc was not found: building without the CUDA back end")
  return()
endif()
execute_process(COMMAND ${PLANISH_NVCC} --version OUTPUT_VARIABLE nvcc_banner)
if(nvcc_banner MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_LESS 12.4)
  message(STATUS "nvcc ${CMAKE_MATCH_1} is older than 12.4: building without the CUDA back end")
  return()
endif()
get_filename_component(nvcc_folder ${PLANISH_NVCC} DIRECTORY)
find_path(PLANISH_CUDA_INCLUDE cuda.h HINTS ${nvcc_folder}/../include REQUIRED)

set(PLANISH_CUDA_TARGETS all CACHE STRING "Which cards to build kernels for")
include(${CMAKE_CURRENT_LIST_DIR}/cuda_targets.cmake)
planish_choose_cuda_targets()
if(NOT kernel_sets)
  message(STATUS "No NVIDIA card to build for: building without the CUDA back end")
  return()
endif()
list(JOIN architectures " " architectures)
message(STATUS "CUDA kernels for: ${architectures}")

separate_arguments(nvcc_flags UNIX_COMMAND "${PLANISH_NVCC_FLAGS}")
list(APPEND nvcc_flags -std=c++17 -fmad=false -I${PROJECT_SOURCE_DIR}/include
     -I${PROJECT_SOURCE_DIR}/src)
if(PLANISH_WERROR)
  list(APPEND nvcc_flags -Werror all-warnings)
endif()

file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS src/backends/cuda/*.cu)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/cuda)
set(images "")
set(embedded "")
set(table "")
foreach(file ${kernel_files})
  get_filename_component(module ${file} NAME_WE)
  foreach(target ${kernel_sets})
    # A file named *_hopper.cu or *_portable.cu is for that target alone.
    if(module MATCHES "_(hopper|portable)$" AND NOT module MATCHES "_${target}$")
      continue()
    endif()
    set(image ${PROJECT_BINARY_DIR}/cuda/${module}.${target}.fatbin)
    add_custom_command(
      OUTPUT ${image}
      COMMAND ${PLANISH_NVCC} -fatbin ${${target}_flags} ${nvcc_flags} -MD -MF ${image}.d
              -MT ${image} -o ${image} ${file}
      DEPENDS ${file}
      DEPFILE ${image}.d
      COMMENT "Compiling CUDA kernels ${module} (${target})"
      VERBATIM)
    list(APPEND images ${image})
    string(APPEND embedded "PLN_EMBED(pln_image_${module}_${target}, \"${image}\")\n")
    string(APPEND table "    {\"${module}\", \"${target}\", pln_image_${module}_${target}},\n")
  endforeach()
endforeach()

set(images_source ${PROJECT_BINARY_DIR}/cuda/images.c)
configure_file(src/backends/cuda/device/images.c.in ${images_source} @ONLY)
set_source_files_properties(${images_source} PROPERTIES OBJECT_DEPENDS "${images}")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/backends/cuda/*.c)
target_sources(planish_objects PRIVATE ${sources} ${images_source} ${images})
if(NOT PLANISH_CUDA_INCLUDE IN_LIST CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES)
  set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS -isystem ${PLANISH_CUDA_INCLUDE})
endif()
set_property(SOURCE src/runtime/device.c APPEND PROPERTY COMPILE_DEFINITIONS PLN_WITH_CUDA)
set(PLANISH_HAS_CUDA ON)
