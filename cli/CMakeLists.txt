# All but `main` is a library, which the fuzzer of config files links too.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
serrate_units(sources ${sources})
add_library(serrate_cli STATIC ${sources})
target_include_directories(serrate_cli INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(serrate_cli PUBLIC serrate_job PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json Toml::toml Yaml::yaml)
target_link_libraries(serrate_cli PRIVATE $<LINK_ONLY:serrate_conversion>)
target_compile_definitions(serrate_cli PRIVATE SERRATE_VERSION="${PROJECT_VERSION}")

add_executable(serrate_command main.cpp)
set_target_properties(serrate_command PROPERTIES OUTPUT_NAME serrate)
target_link_libraries(serrate_command PRIVATE serrate_cli)

if(SKBUILD)
  install(TARGETS serrate_command RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS serrate_command)
endif()
