execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS bindings/*.cpp)
serrate_units(sources ${sources})
# A small operation spends a third of its time in the bindings, so they are optimised for speed and not for size.
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE serrate_runtime serrate_image serrate_io serrate_job)
target_compile_definitions(_core PRIVATE SERRATE_VERSION="${PROJECT_VERSION}")
target_compile_options(nanobind-static PRIVATE -w)

# The build folder holds an importable package: put <build>/python on PYTHONPATH.
set(package ${CMAKE_CURRENT_BINARY_DIR}/serrate)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
add_dependencies(_core serrate_dicom)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/cli/serrate-dicom ${package}/serrate-dicom SYMBOLIC)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/serrate serrate/*.py serrate/py.typed)
foreach(module ${modules})
  get_filename_component(folder ${package}/${module} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/serrate/${module} ${package}/${module} SYMBOLIC)
endforeach()

nanobind_add_stub(_core_stub MODULE serrate._core OUTPUT ${package}/_core.pyi
  PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR} PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/stub_patterns.txt DEPENDS _core)
add_custom_target(python_package)
add_dependencies(python_package _core _core_stub)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION serrate)
  install(FILES ${package}/_core.pyi DESTINATION serrate)
endif()
