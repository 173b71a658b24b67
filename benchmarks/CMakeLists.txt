add_executable(linear_layers linear_layers.cpp)
target_link_libraries(linear_layers PRIVATE serrate_kernels Dnnl::dnnl)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_library(multiply_adds MODULE multiply_adds.cpp)
endif()
