include(${CMAKE_CURRENT_LIST_DIR}/Optimisation.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/Units.cmake)

# With the sanitizers' checks in every copy, Clang takes minutes over one unrolled and inlined tile. Highway forces
# inlining only where __OPTIMIZE__ is defined.
function(serrate_keep_loops_rolled)
  foreach(source ${ARGN})
    file(STRINGS ${source} unrolled REGEX "SERRATE_UNROLL")
    if(unrolled)
      set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS
        -mllvm -pragma-unroll-threshold=0 -Wno-pass-failed -U__OPTIMIZE__)
    endif()
  endforeach()
endfunction()

# serrate_layer(name [COLD] USES lower layers... PRIVATE libraries... HEADERS those without code... EXCEPT subfolders...)
# builds src/<name>.
#
# A layer is included through a folder that holds nothing but a link to it, so including a layer that it does not use
# fails the build. It can include what it USES, and what those use. What is PRIVATE to it is hidden from the layers
# above, which is how the graph, the importer and the passes are kept from the kernels.
#
# A subfolder that is named in EXCEPT is a layer of its own: `backends/cpu` builds the target serrate_backends_cpu.
#
# No benchmark sees the speed of a COLD layer. It is built at -O1, which takes a quarter less time.
function(serrate_layer path)
  cmake_parse_arguments(layer "COLD" "" "USES;PRIVATE;HEADERS;EXCEPT" ${ARGN})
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
    # Eigen brings its own vector code, and takes much longer to compile at -O3.
    set(with_eigen ${folder}/products/linear_algebra.cpp)
    list(REMOVE_ITEM sources ${with_eigen})
    serrate_optimise(serrate_${name} 2 ${with_eigen})
    serrate_optimise(serrate_${name} 3 ${sources})
    if(SERRATE_SANITIZE MATCHES fuzzer)
      # Tracing the comparisons of inner loops would take most of a fuzzer's time, and lead it nowhere.
      target_compile_options(serrate_${name} PRIVATE -fno-sanitize-coverage=trace-cmp)
      serrate_keep_loops_rolled(${sources})
    endif()
  elseif(layer_COLD)
    serrate_optimise(serrate_${name} 1 ${sources})
  elseif(NOT name STREQUAL "base") # It is compiled with OpenMP, and the precompiled header is not.
    serrate_optimise(serrate_${name} 2 ${sources})
  endif()
endfunction()
