cmake_minimum_required(VERSION 4.4)

# Under pip, the libraries and the compiler are those of the conda environment that its Python comes from.
if(SKBUILD)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(sys.base_prefix, end='')" OUTPUT_VARIABLE CONDA_ROOT)
  list(APPEND CMAKE_PREFIX_PATH ${CONDA_ROOT})
  file(GLOB CONDA_COMPILER ${CONDA_ROOT}/bin/*-conda-*-g++)
  set(CMAKE_CXX_COMPILER ${CONDA_COMPILER})
endif()

project(tare VERSION 0.1.0 LANGUAGES CXX)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "Tare needs GCC 16, and this is ${CMAKE_CXX_COMPILER_VERSION}. Run `make clean build`.")
endif()

option(TARE_TESTS "Build the tests" ON)
option(TARE_PYTHON "Build the Python module" ON)
set(TARE_SANITIZE "" CACHE STRING "Clang's sanitizers to build with: address,undefined (with the fuzzers) or thread")

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
add_compile_options(-fno-math-errno -fno-trapping-math -fno-semantic-interposition -fpch-preprocess)
add_link_options(LINKER:--as-needed)
if(TARE_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -w")
  add_compile_options(-fsanitize=${TARE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TARE_SANITIZE})
endif()

find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(OpenCV CONFIG REQUIRED COMPONENTS core imgcodecs imgproc)
find_package(hwy CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)
find_library(DEFLATE_LIBRARY deflate REQUIRED)
find_library(OPENBLAS_LIBRARY openblas REQUIRED)
# Headers only: the library is opened at run time, so that a user's own build can take its place.
find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime/core/session onnxruntime REQUIRED)

file(GLOB_RECURSE LIBRARY_SOURCES CONFIGURE_DEPENDS src/*.cpp)
add_library(tare STATIC ${LIBRARY_SOURCES})
target_include_directories(tare PUBLIC include PRIVATE src)
target_include_directories(tare SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
target_link_libraries(
  tare PRIVATE ONNX::onnx protobuf::libprotobuf opencv_core opencv_imgcodecs opencv_imgproc hwy::hwy fmt::fmt
               nlohmann_json::nlohmann_json ${ZIP_LIBRARY} ${DEFLATE_LIBRARY} ${OPENBLAS_LIBRARY} ${CMAKE_DL_LIBS})
set(COMMON_HEADERS <algorithm> <cmath> <filesystem> <functional> <map> <memory> <numeric> <optional> <ranges> <set>
                   <span> <string> <unordered_map> <unordered_set> <variant> <vector> <fmt/format.h> <fmt/ranges.h>)
target_precompile_headers(tare PRIVATE ${COMMON_HEADERS})
# Plain loops over weights and channels are left to the compiler to vectorize.
file(GLOB NUMERIC_SOURCES CONFIGURE_DEPENDS src/stats/*.cpp src/repair/*.cpp src/sensitivity/kernels.cpp
     src/compare/source.cpp src/half/harm.cpp)
set_source_files_properties(${NUMERIC_SOURCES} PROPERTIES COMPILE_OPTIONS
                            "$<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic;-fopenmp-simd>")

file(GLOB CLI_SOURCES CONFIGURE_DEPENDS cli/*.cpp)
add_executable(tare_cli ${CLI_SOURCES})
set_target_properties(tare_cli PROPERTIES OUTPUT_NAME tare)
set_source_files_properties(cli/main.cpp PROPERTIES COMPILE_DEFINITIONS TARE_VERSION="${PROJECT_VERSION}")
# CLI11 is slow to optimize, but at -O0 its plain copies of std::string would replace those of every library.
target_compile_options(tare_cli PRIVATE -O1)
target_precompile_headers(tare_cli PRIVATE <CLI/CLI.hpp> <fmt/format.h>)
# CLI11's functions are compiled once, instead of in each command's file.
set(CLI11_PARTS App Argv Config Encoding ExtraValidators Formatter Option Split StringTools TypeTools Validators)
list(TRANSFORM CLI11_PARTS REPLACE ".+" "#include <CLI/impl/\\0_inl.hpp>\n")
string(JOIN "" CLI11_SOURCE ${CLI11_PARTS})
file(CONFIGURE OUTPUT cli11.cpp CONTENT "${CLI11_SOURCE}")
target_sources(tare_cli PRIVATE ${PROJECT_BINARY_DIR}/cli11.cpp)
target_compile_definitions(tare_cli PRIVATE CLI11_COMPILE)
target_link_libraries(tare_cli PRIVATE tare CLI11::CLI11 fmt::fmt)

# What is installed is the same code as a shared library, so that its users need none of the packages above.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(tare_shared SHARED ${PROJECT_BINARY_DIR}/empty.cpp)
set_target_properties(tare_shared PROPERTIES OUTPUT_NAME tare EXPORT_NAME tare
                                             SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_link_libraries(tare_shared PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,tare>)
target_compile_features(tare_shared INTERFACE cxx_std_20)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(tareConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS tare_cli DESTINATION bin COMPONENT command)
install(TARGETS tare_shared EXPORT tareConfig DESTINATION lib INCLUDES DESTINATION include)
install(DIRECTORY include/tare DESTINATION include)
install(EXPORT tareConfig NAMESPACE tare:: DESTINATION lib/cmake/tare)
install(FILES ${PROJECT_BINARY_DIR}/tareConfigVersion.cmake DESTINATION lib/cmake/tare)

if(TARE_PYTHON)
  add_subdirectory(python)
endif()

if(TARE_TESTS)
  find_package(GTest CONFIG REQUIRED)
  file(GLOB TEST_SOURCES CONFIGURE_DEPENDS tests/unit/*.cpp)
  add_executable(tare_tests ${TEST_SOURCES})
  target_include_directories(tare_tests PRIVATE src)
  target_compile_options(tare_tests PRIVATE -O0)
  target_precompile_headers(tare_tests PRIVATE ${COMMON_HEADERS} <random> <gtest/gtest.h>)
  target_link_libraries(tare_tests PRIVATE tare GTest::gtest_main hwy::hwy fmt::fmt)
endif()

if(TARE_SANITIZE MATCHES address)
  file(GLOB PARSER_SOURCES src/data/np?.cpp src/table/*.cpp src/plan/plan_file.cpp src/engine/log.cpp)
  set_source_files_properties(${PARSER_SOURCES} PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer-no-link
                                                           SKIP_PRECOMPILE_HEADERS ON)
  foreach(name arrays tables statistics plans logs)
    add_executable(fuzz_${name} tests/fuzz/${name}.cpp)
    target_include_directories(fuzz_${name} PRIVATE src)
    target_link_libraries(fuzz_${name} PRIVATE tare fmt::fmt -fsanitize=fuzzer)
  endforeach()
endif()

# Under TSan, protobuf's headers give messages another layout than the library was built with.
if(TARE_SANITIZE MATCHES thread)
  list(TRANSFORM COMMON_HEADERS REPLACE "<(.+)>" "--include=\\1" OUTPUT_VARIABLE INCLUDED)
  set_source_files_properties(src/model/load.cpp src/model/save.cpp src/model/infer.cpp src/target/signature.cpp
                              PROPERTIES COMPILE_OPTIONS "-fno-sanitize=thread;${INCLUDED}" SKIP_PRECOMPILE_HEADERS ON)
endif()
