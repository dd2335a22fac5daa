# Which cards the CUDA kernels are compiled for. Hopper has a set of kernels to itself. Every other
# card takes the portable set, which is always compiled to compute_80's PTX, so that it is the same
# code on all of them. From that PTX comes machine code for each architecture that is asked for.

# The compute capabilities of this machine's cards, as in 86. Many a Jetson and container has no
# nvidia-smi, but the program behind nvcc's -arch=native asks the driver itself.
function(planish_present_cards result)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE listing RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    get_filename_component(folder ${PLANISH_NVCC} DIRECTORY)
    execute_process(COMMAND ${folder}/__nvcc_device_query
                    OUTPUT_VARIABLE listing RESULT_VARIABLE failed ERROR_QUIET)
  endif()
  set(cards "")
  if(NOT failed)
    string(REGEX MATCHALL "[0-9]+[.]?[0-9]" cards "${listing}")
    list(TRANSFORM cards REPLACE "[.]" "")
    list(FILTER cards EXCLUDE REGEX "^[1-7][0-9]$")
  endif()
  set(${result} ${cards} PARENT_SCOPE)
endfunction()

# From PLANISH_CUDA_TARGETS, sets `kernel_sets`, `architectures`, and each set's `SET_flags`.
function(planish_choose_cuda_targets)
  string(REPLACE " " ";" cards "${PLANISH_CUDA_TARGETS}")
  list(TRANSFORM cards REPLACE "^all$" "hopper;portable;blackwell")
  set(cards ${cards})
  if("present" IN_LIST cards)
    planish_present_cards(present)
    list(REMOVE_ITEM cards present)
    list(APPEND cards ${present})
  endif()
  list(TRANSFORM cards REPLACE "^hopper$" 90)
  list(TRANSFORM cards REPLACE "^(portable|8[0-9])$" 80) # whose machine code every 8.x runs
  list(TRANSFORM cards REPLACE "^blackwell$" "100;120")
  execute_process(COMMAND ${PLANISH_NVCC} --list-gpu-code OUTPUT_VARIABLE known)

  set(sets "")
  set(codes "")
  foreach(card ${cards})
    if(card STREQUAL portable-on-hopper) # for PLANISH_CUDA=portable
      set(card 90)
    elseif(NOT card MATCHES "^([89]|[1-9][0-9])[0-9]$")
      message(FATAL_ERROR "PLANISH_CUDA_TARGETS has \"${card}\", expected all, present, "
                          "hopper, portable, blackwell, portable-on-hopper, or a compute "
                          "capability such as 120")
    elseif(card EQUAL 90)
      list(APPEND sets hopper)
      continue()
    endif()
    list(APPEND sets portable)
    if(known MATCHES "sm_${card}([^0-9]|$)")
      list(APPEND codes sm_${card})
    else()
      message(STATUS "This nvcc cannot compile for sm_${card}: that card's driver will, on first use")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES sets)
  list(REMOVE_DUPLICATES codes)

  set(architectures ${codes})
  if("hopper" IN_LIST sets)
    list(APPEND architectures sm_90a)
  endif()
  list(APPEND codes compute_80)
  list(JOIN codes , codes)
  set(kernel_sets ${sets} PARENT_SCOPE)
  set(architectures ${architectures} PARENT_SCOPE)
  set(hopper_flags -gencode=arch=compute_90a,code=sm_90a PARENT_SCOPE)
  set(portable_flags -gencode=arch=compute_80,code=[${codes}] PARENT_SCOPE)
endfunction()
