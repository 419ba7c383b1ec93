cmake_minimum_required(VERSION 4.4)
project(quantize_example LANGUAGES CXX)

find_package(tare 0.1 REQUIRED)
add_executable(quantize_example main.cpp)
target_link_libraries(quantize_example PRIVATE tare::tare)
