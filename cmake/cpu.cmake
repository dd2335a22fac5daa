# The CPU back end. A file's suffix names the instruction set that it alone is compiled for.
file(GLOB sources CONFIGURE_DEPENDS src/backends/cpu/*.c)
target_sources(planish_objects PRIVATE ${sources} src/backends/cpu/inner/kernels_scalar.c)

function(planish_instruction_set suffix)
  file(GLOB sources CONFIGURE_DEPENDS src/backends/cpu/inner/*_${suffix}.c)
  target_sources(planish_objects PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
  planish_instruction_set(avx2 ${avx2})
  planish_instruction_set(avx512 ${avx512})
  planish_instruction_set(avx512bf16 ${avx512} -mavx512bf16)
  planish_instruction_set(amx ${avx512} -mavx512bf16 -mamx-tile -mamx-bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  planish_instruction_set(neon -march=armv8.2-a+dotprod)
  planish_instruction_set(i8mm -march=armv8.2-a+dotprod+i8mm)
endif()

# The tests run on the best kernels that the machine has. These run again on the lesser ones.
if(PLANISH_TESTS)
  set(caps scalar)
  if(avx2)
    list(APPEND caps avx2)
  endif()
  foreach(cap ${caps})
    foreach(name test_attention test_elementwise test_layout test_norms test_products test_recurrent
                 test_selection)
      add_test(NAME ${name}_${cap} COMMAND ${name})
      set_tests_properties(${name}_${cap} PROPERTIES
                           ENVIRONMENT "PLANISH_CPU=${cap};PLANISH_TEST_DEVICE=cpu")
    endforeach()
  endforeach()
endif()
