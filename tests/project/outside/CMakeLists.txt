cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)

find_package(tessera 0.1 REQUIRED)

add_executable(whole whole.cpp)
target_link_libraries(whole PRIVATE tessera::tessera)

add_executable(operators operators.cpp)
target_link_libraries(operators PRIVATE tessera::ops)
