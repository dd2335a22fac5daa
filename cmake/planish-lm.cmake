# libplanish-lm: checkpoints, text, images, models and the engine, on libplanish's public headers.
pkg_check_modules(LM_DEPENDENCIES REQUIRED IMPORTED_TARGET json-c libpcre2-8 libutf8proc
                  libjpeg libpng libwebp libwebpdemux)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/support/*.c src/formats/*.c src/text/*.c
     src/image/*.c src/models/*.c src/engine/*.c)
planish_library(planish-lm ${sources})
target_link_libraries(planish-lm_objects PUBLIC PkgConfig::LM_DEPENDENCIES)
target_link_libraries(planish-lm PUBLIC planish)
target_link_libraries(planish-lm_static PUBLIC planish_static)
