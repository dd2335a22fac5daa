# libplanish-lm: checkpoints, text, images, models and the engine, on libplanish's public headers.
set(lm_modules libpcre2-8 libutf8proc libjpeg libpng libwebp libwebpdemux)
find_package(PkgConfig)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(PLANISH_LM_NEEDS IMPORTED_TARGET ${lm_modules})
endif()
list(JOIN lm_modules " " lm_modules)
if(NOT PLANISH_LM_NEEDS_FOUND)
  message(FATAL_ERROR "libplanish-lm needs pkg-config and ${lm_modules}. Install them, or set "
                      "PLANISH_LM=OFF to build libplanish alone.")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/support/*.c src/formats/*.c src/text/*.c
     src/image/*.c src/models/*.c src/engine/*.c)
planish_library(planish-lm AS lm SOURCES ${sources}
                NEEDS PkgConfig::PLANISH_LM_NEEDS ${system_libraries})
foreach(suffix "" _static _internal)
  target_link_libraries(planish-lm${suffix} PUBLIC planish${suffix})
endforeach()
planish_search_path(planish-lm ${origin})
