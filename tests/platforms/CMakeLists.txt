# The kernels and their tests alone, for scripts/check_platform.sh. No other layer has code for one processor, or
# includes Highway or oneDNN.
cmake_minimum_required(VERSION 3.25)
project(SerrateKernels LANGUAGES CXX)
get_filename_component(PROJECT_SOURCE_DIR ../.. ABSOLUTE)

include(../../cmake/Settings.cmake)
include(../../cmake/Dependencies.cmake) # What only other layers need may be missing.
include(../../cmake/Layers.cmake)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(GTest REQUIRED)

serrate_layer(base USES fmt::fmt PRIVATE OpenMP::OpenMP_CXX)
serrate_layer(kernels USES serrate_base hwy::hwy PRIVATE hwy::hwy_contrib Dnnl::dnnl ${CMAKE_DL_LIBS}
  HEADERS Eigen3::Eigen)

file(GLOB sources CONFIGURE_DEPENDS ../kernels/*_test.cpp)
add_executable(kernels_test ${sources})
target_link_libraries(kernels_test PRIVATE serrate_kernels GTest::gtest_main)
target_compile_options(kernels_test PRIVATE -O0)
