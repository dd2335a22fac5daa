# The examples, built into examples/ of the build folder. They use the public headers alone.
function(planish_example name library)
  add_executable(example_${name} examples/${name}.c)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name}
                                                   RUNTIME_OUTPUT_DIRECTORY examples)
  target_link_libraries(example_${name} PRIVATE ${library} m)
endfunction()

# An example that needs no model is a test too: it must print `pattern`, and nothing else.
function(planish_checked_example name pattern)
  planish_example(${name} planish)
  add_test(NAME example_${name} COMMAND example_${name})
  set_tests_properties(example_${name} PROPERTIES PASS_REGULAR_EXPRESSION "^${pattern}$")
endfunction()

planish_checked_example(first_graph "39.0 52.0, 25.0 60.0\n")
planish_checked_example(custom_kernel "40 100\n")
planish_checked_example(transformer_block "(step [0-2][^\n]+\n)+step 3: -22[.][0-9]+ -14[^\n]+\n")
planish_example(chat planish-lm)
planish_example(gpt2 planish-lm)
