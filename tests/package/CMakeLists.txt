# A project of its own, which scripts/check_packages.sh builds against the installed package.
cmake_minimum_required(VERSION 3.25)
project(Consumer LANGUAGES CXX)

find_package(Serrate 0.1 REQUIRED)
# A large project asks more than once.
find_package(Serrate REQUIRED)

add_executable(consumer consumer.cpp)
target_link_libraries(consumer PRIVATE Serrate::serrate)

add_executable(surface surface.cpp)
target_link_libraries(surface PRIVATE Serrate::serrate)
# The headers must suit a strict project, whose warnings CMake would otherwise switch off for them.
set_target_properties(surface PROPERTIES NO_SYSTEM_FROM_IMPORTED ON)
target_compile_options(surface PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Werror)
