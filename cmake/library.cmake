# What the two libraries have in common.
if(APPLE)
  set(origin @loader_path)
else()
  set(origin $ORIGIN)
endif()

# Has `target` look for libraries in the folders given, the same before and after it is installed.
# To rewrite the path later CMake would pad it with empty entries, which mean the working directory.
function(planish_search_path target)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${ARGN}" BUILD_WITH_INSTALL_RPATH ON
                                             INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

function(planish_shared_library name)
  add_library(${name} SHARED $<TARGET_OBJECTS:${name}_objects>)
  # A wheel cannot hold the links that version numbers bring.
  if(NOT SKBUILD)
    set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION}
                                             SOVERSION ${PROJECT_VERSION_MAJOR})
  endif()
  if(NOT APPLE)
    set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
    target_link_options(${name} PRIVATE LINKER:--version-script=${exports})
    # dlclose leaves it loaded. Each load takes thread keys and opens drivers for good, so a host
    # that loaded it again and again would run out.
    target_link_options(${name} PRIVATE LINKER:-z,nodelete)
    set_target_properties(${name} PROPERTIES LINK_DEPENDS ${exports})
  endif()
endfunction()

# An archive ignores visibility, so the objects are linked into one whose hidden names are made
# local. Apple's linker does the second step itself.
function(planish_static_library name)
  set(merged ${PROJECT_BINARY_DIR}/${name}$<CONFIG>.o)
  set(hide "")
  if(NOT APPLE)
    # The final link would drop a group that the program has too, and its local names with it.
    set(hide COMMAND ${CMAKE_OBJCOPY} --localize-hidden --remove-section=.group ${merged})
  endif()
  add_custom_command(
    OUTPUT ${merged}
    COMMAND ${CMAKE_LINKER} -r -o ${merged} $<TARGET_OBJECTS:${name}_objects>
    ${hide}
    DEPENDS ${name}_objects $<TARGET_OBJECTS:${name}_objects>
    COMMENT "Merging the objects of lib${name}"
    COMMAND_EXPAND_LISTS VERBATIM)
  add_library(${name}_static STATIC ${merged})
  set_target_properties(${name}_static PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C)
endfunction()

# Compiles the SOURCES once, as NAME_objects, for three libraries that each link what NEEDS lists:
#   NAME           shared, known to other projects as planish::AS
#   NAME_static    static, known as planish::AS_static
#   NAME_internal  static, with the internal names left visible for tests
function(planish_library name)
  cmake_parse_arguments(PARSE_ARGV 1 library "" AS "SOURCES;NEEDS")
  add_library(${name}_objects OBJECT EXCLUDE_FROM_ALL ${library_SOURCES})
  target_include_directories(${name}_objects PRIVATE include src)
  target_link_libraries(${name}_objects PRIVATE ${library_NEEDS})
  planish_shared_library(${name})
  planish_static_library(${name})
  add_library(${name}_internal STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:${name}_objects>)
  target_include_directories(${name}_internal PUBLIC include)
  target_link_libraries(${name}_internal PUBLIC ${library_NEEDS})

  foreach(suffix "" _static)
    set(target ${name}${suffix})
    add_library(planish::${library_AS}${suffix} ALIAS ${target})
    set_target_properties(${target} PROPERTIES EXPORT_NAME ${library_AS}${suffix})
    target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${target} PRIVATE ${library_NEEDS})
    # A project that includes this one builds only what it links.
    if((NOT PROJECT_IS_TOP_LEVEL AND NOT PLANISH_INSTALL) OR (SKBUILD AND suffix))
      set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
    endif()
  endforeach()
endfunction()
