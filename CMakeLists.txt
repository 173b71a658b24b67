cmake_minimum_required(VERSION 3.25)
project(Serrate VERSION 0.1.0 LANGUAGES CXX)

option(SERRATE_PYTHON "Build the Python package" OFF)
option(SERRATE_TESTS "Build the C++ tests, examples and benchmark probes" OFF)
option(SERRATE_UNITY "Compile the sources of a folder together, which shortens a clean build" ON)
option(SERRATE_WERROR "Treat compiler warnings as errors" OFF)
set(SERRATE_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them")

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)
if(serrate_missing)
  message(FATAL_ERROR "${serrate_missing}")
endif()
include(cmake/Layers.cmake)
include(cmake/DicomProgram.cmake)

serrate_layer(base USES fmt::fmt PRIVATE OpenMP::OpenMP_CXX XxHash::xxhash)
serrate_layer(symbolic USES serrate_base)
serrate_layer(kernels USES serrate_base PRIVATE hwy::hwy hwy::hwy_contrib Dnnl::dnnl ${CMAKE_DL_LIBS}
  HEADERS Eigen3::Eigen)
serrate_layer(tensor USES serrate_base PRIVATE serrate_kernels)
serrate_layer(io USES serrate_tensor serrate_kernels PRIVATE Deflate::deflate Nifti::nifti PNG::PNG Zip::zip ZLIB::ZLIB
  XxHash::xxhash ${CMAKE_DL_LIBS} HEADERS nlohmann_json::nlohmann_json EXCEPT dicom/program)
serrate_layer(maths USES serrate_tensor serrate_kernels)
serrate_layer(ops USES serrate_tensor serrate_symbolic PRIVATE serrate_kernels)
serrate_layer(image USES serrate_maths HEADERS Eigen3::Eigen)
serrate_layer(graph USES serrate_ops)
serrate_layer(onnx USES serrate_graph HEADERS Protozero::protozero)
serrate_layer(conversion COLD USES serrate_onnx serrate_io HEADERS Protozero::protozero)
serrate_layer(passes USES serrate_graph)
serrate_layer(backends USES serrate_passes PRIVATE serrate_kernels EXCEPT cpu cuda)
serrate_layer(backends/cpu USES serrate_backends PRIVATE serrate_kernels)
serrate_layer(backends/cuda USES serrate_backends PRIVATE serrate_kernels XxHash::xxhash ${CMAKE_DL_LIBS})
include(cmake/KernelSources.cmake)
serrate_layer(runtime USES serrate_onnx serrate_backends
  PRIVATE serrate_backends_cpu serrate_backends_cuda serrate_kernels)
serrate_layer(job USES serrate_runtime serrate_image serrate_io PRIVATE XxHash::xxhash
  HEADERS nlohmann_json::nlohmann_json)
target_compile_definitions(serrate_job PRIVATE SERRATE_VERSION="${PROJECT_VERSION}")

# What users link: the public headers, and none of the layers' own.
add_library(serrate INTERFACE)
add_library(Serrate::serrate ALIAS serrate)
target_compile_features(serrate INTERFACE cxx_std_20)
target_include_directories(serrate INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(serrate INTERFACE $<LINK_ONLY:serrate_runtime> $<LINK_ONLY:serrate_image> $<LINK_ONLY:serrate_io>
                                        $<LINK_ONLY:serrate_conversion> $<LINK_ONLY:serrate_job>)

add_subdirectory(src/io/dicom/program)
add_dependencies(serrate serrate_dicom)
serrate_tell_dicom_program(serrate ${PROJECT_BINARY_DIR}/cli/serrate-dicom)

if(NOT SKBUILD)
  include(cmake/Package.cmake)
endif()

add_subdirectory(cli)
if(SERRATE_PYTHON)
  add_subdirectory(python)
endif()
if(SERRATE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  if(EXISTS ${PROJECT_SOURCE_DIR}/benchmarks/CMakeLists.txt)
    add_subdirectory(benchmarks)
  endif()
endif()
