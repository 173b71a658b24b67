# serrate_layer(name USES lower layers... PRIVATE libraries... HEADERS those without code... EXCEPT subfolders...)
# builds src/<name>.
#
# A layer is included through a folder that holds nothing but a link to it, so including a layer that it does not use
# fails the build. It can include what it USES, and what those use. What is PRIVATE to it is hidden from the layers
# above, which is how the graph, the importer and the passes are kept from the kernels.
#
# A subfolder that is named in EXCEPT is a layer of its own: `backends/cpu` builds the target serrate_backends_cpu.
function(serrate_layer path)
  cmake_parse_arguments(layer "" "" "USES;PRIVATE;HEADERS;EXCEPT" ${ARGN})
  string(REPLACE "/" "_" name ${path})
  set(folder ${PROJECT_SOURCE_DIR}/src/${path})
  set(view ${PROJECT_BINARY_DIR}/layers/${name})
  cmake_path(GET path PARENT_PATH parent)
  file(MAKE_DIRECTORY ${view}/${parent})
  file(CREATE_LINK ${folder} ${view}/${path} SYMBOLIC)

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  foreach(subfolder ${layer_EXCEPT})
    list(FILTER sources EXCLUDE REGEX "/src/${path}/${subfolder}/")
  endforeach()
  if(NOT name STREQUAL "kernels")
    serrate_units(sources ${sources})
  endif()
  add_library(serrate_${name} STATIC ${sources})
  target_include_directories(serrate_${name} PUBLIC "$<BUILD_INTERFACE:${view};${PROJECT_SOURCE_DIR}/include>")
  target_link_libraries(serrate_${name} PUBLIC ${layer_USES} PRIVATE ${layer_PRIVATE})
  foreach(library ${layer_HEADERS})
    target_link_libraries(serrate_${name} PRIVATE $<BUILD_INTERFACE:${library}>)
  endforeach()
  set_property(GLOBAL APPEND PROPERTY serrate_layers serrate_${name})
  if(name STREQUAL "kernels")
    target_compile_options(serrate_${name} PRIVATE $<$<CONFIG:Release>:-O3>)
    # Eigen brings its own vector code, and takes much longer to compile at -O3.
    set_source_files_properties(${folder}/products/linear_algebra.cpp PROPERTIES
      COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
    if(SERRATE_SANITIZE MATCHES fuzzer)
      # Tracing the comparisons of inner loops would take most of a fuzzer's time, and lead it nowhere.
      target_compile_options(serrate_${name} PRIVATE -fno-sanitize-coverage=trace-cmp)
    endif()
  endif()
endfunction()
