# Each tests/*/test_*.c is one cmocka program, built into tests/ of the build folder.
#   tests/kernels  libplanish through its public headers, on every device present
#   tests/groups   its groups of devices, with a thread a rank
#   tests/lm       libplanish-lm through its public headers
#   tests/unit     internals of either library
# The other C files in a folder are shared by that folder's programs.
enable_testing()
find_package(Threads REQUIRED)

function(planish_tests folder)
  file(GLOB programs CONFIGURE_DEPENDS tests/${folder}/test_*.c)
  file(GLOB shared CONFIGURE_DEPENDS tests/${folder}/*.c)
  list(FILTER shared EXCLUDE REGEX "/test_[^/]*$")
  add_library(${folder}_support INTERFACE)
  target_link_libraries(${folder}_support INTERFACE ${ARGN} PkgConfig::CMOCKA Threads::Threads m)
  set(libraries ${folder}_support)
  if(shared)
    add_library(${folder}_shared STATIC ${shared})
    target_link_libraries(${folder}_shared PUBLIC ${folder}_support)
    set(libraries ${folder}_shared)
  endif()
  foreach(program ${programs})
    get_filename_component(name ${program} NAME_WE)
    add_executable(${name} ${program})
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
    target_link_libraries(${name} PRIVATE ${libraries})
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endfunction()

planish_tests(kernels planish)
planish_tests(groups planish)

# tests/python/project/test_mpi.py runs these under mpiexec.
add_executable(mpi_rank tests/groups/mpi/mpi_rank.c)
add_executable(mpi_rank_later tests/groups/mpi/mpi_rank.c tests/groups/mpi/later_version.c)
foreach(name mpi_rank mpi_rank_later)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
  target_link_libraries(${name} PRIVATE groups_shared)
endforeach()

if(PLANISH_LM)
  planish_tests(lm planish-lm ${CMAKE_DL_LIBS})
  set_tests_properties(test_full_device PROPERTIES RUN_SERIAL ON)
  planish_tests(unit planish-lm_internal)
  target_include_directories(unit_support INTERFACE src)
endif()

# tests/python/project/test_out_of_memory.py runs this. It replaces malloc, by way of glibc's own names.
include(CheckFunctionExists)
check_function_exists(__libc_malloc PLANISH_HAS_GLIBC)
if(PLANISH_LM AND PLANISH_HAS_GLIBC AND NOT PLANISH_SANITIZE MATCHES thread)
  file(GLOB sources CONFIGURE_DEPENDS tests/memory/*.c)
  add_executable(allocation_sweep ${sources})
  set_target_properties(allocation_sweep PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
  target_link_libraries(allocation_sweep PRIVATE planish-lm Threads::Threads ${CMAKE_DL_LIBS})
  if(PLANISH_SANITIZE MATCHES address)
    target_compile_definitions(allocation_sweep PRIVATE UNDER_ADDRESS_SANITIZER)
  endif()
endif()

# bench/scaling.py runs this.
if(PLANISH_LM AND PLANISH_HAS_GLIBC AND NOT PLANISH_SANITIZE)
  add_executable(scaling_jobs bench/scaling_jobs.c bench/scaling_graphs.c)
  set_target_properties(scaling_jobs PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
  target_link_libraries(scaling_jobs PRIVATE planish-lm)
endif()

if(PLANISH_LM)
  add_executable(experts_touched bench/experts_touched.c)
  set_target_properties(experts_touched PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
  target_link_libraries(experts_touched PRIVATE planish-lm)
endif()

# tests/python/project/test_cards.py runs this, on a driver that stands in for a card's.
if(PLANISH_LM AND PLANISH_HAS_CUDA)
  add_executable(plan_models tests/cuda/plan_models.c)
  set_target_properties(plan_models PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
  target_link_libraries(plan_models PRIVATE planish-lm ${CMAKE_DL_LIBS})
  add_library(stand_in_driver SHARED tests/cuda/driver.c tests/cuda/driver_defaults.c)
  set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                        LIBRARY_OUTPUT_DIRECTORY tests/stand-in C_VISIBILITY_PRESET default)
  target_include_directories(stand_in_driver PRIVATE include src)
  target_include_directories(stand_in_driver SYSTEM PRIVATE ${PLANISH_CUDA_INCLUDE})
endif()
