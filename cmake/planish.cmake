# libplanish: tensors, ops, the compiler and the back ends.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/core/*.c src/ops/*.c src/compiler/*.c
     src/runtime/*.c src/backends/reference/*.c)
planish_library(planish ${sources})
target_compile_definitions(planish_objects PRIVATE PLN_VERSION="${PROJECT_VERSION}")
target_link_libraries(planish_objects PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})

include(cmake/cpu.cmake)
include(cmake/cuda.cmake)
include(cmake/vulkan.cmake)
