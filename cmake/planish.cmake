# libplanish: tensors, ops, the compiler and the back ends.

# As flags, these cannot be taken for targets of a project that includes this one.
set(system_libraries m pthread ${CMAKE_DL_LIBS})
list(TRANSFORM system_libraries PREPEND -l)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/core/*.c src/groups/*.c src/ops/*.c
     src/compiler/*.c src/runtime/*.c src/backends/reference/*.c)
planish_library(planish AS planish SOURCES ${sources} NEEDS ${system_libraries})
set_property(SOURCE src/core/base.c APPEND PROPERTY COMPILE_DEFINITIONS
             PLN_VERSION_TEXT="${PROJECT_VERSION}")

include(cmake/cpu.cmake)
include(cmake/cuda.cmake)
include(cmake/vulkan.cmake)
