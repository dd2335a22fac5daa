# The Python package. A wheel takes the component "python". Any other build lays the same files out
# as links in python/ of the build folder, for PYTHONPATH.
if(NOT TARGET planish_cli)
  message(FATAL_ERROR "The Python package needs PLANISH_LM and PLANISH_CLI")
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

# These keep to the stable ABI, so one build serves every CPython from 3.10 on.
foreach(name dlpack pieces)
  Python_add_library(planish_${name} MODULE ${name}.c)
  target_include_directories(planish_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  set_target_properties(planish_${name} PROPERTIES OUTPUT_NAME _${name} SUFFIX .abi3.so
                                                   LIBRARY_OUTPUT_DIRECTORY planish)
endforeach()

file(GLOB modules CONFIGURE_DEPENDS planish/*.py planish/*.pyi planish/py.typed)
set(native planish planish-lm planish_cli)
set(package ${CMAKE_CURRENT_BINARY_DIR}/planish)

file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/planish/*.h)
set(bindings ${package}/_c.py ${package}/_structs.py)
add_custom_command(
  OUTPUT ${bindings}
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/bindings.py
          ${PROJECT_SOURCE_DIR}/include/planish ${package}
  DEPENDS bindings.py ${headers}
  COMMENT "Declaring the C interface for Python"
  VERBATIM)
add_custom_target(planish_bindings ALL DEPENDS ${bindings})

if(SKBUILD)
  install(FILES _planish_command.py DESTINATION . COMPONENT python)
  install(FILES ${modules} ${bindings} DESTINATION planish COMPONENT python)
  install(TARGETS planish_dlpack planish_pieces DESTINATION planish COMPONENT python)
  install(TARGETS ${native} DESTINATION planish/_native COMPONENT python)
  return()
endif()

# The links are relative, so that the checkout can be moved with its build folder.
function(link_into folder file)
  get_filename_component(name ${file} NAME)
  file(MAKE_DIRECTORY ${folder})
  file(RELATIVE_PATH target ${folder} ${file})
  file(CREATE_LINK ${target} ${folder}/${name} SYMBOLIC)
endfunction()

link_into(${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/_planish_command.py)
foreach(module ${modules})
  link_into(${package} ${module})
endforeach()
foreach(name libplanish.so libplanish-lm.so planish)
  link_into(${package}/_native ${PROJECT_BINARY_DIR}/${name})
endforeach()
add_custom_target(planish_python DEPENDS planish_dlpack planish_pieces ${native})
add_dependencies(planish_python planish_bindings)
