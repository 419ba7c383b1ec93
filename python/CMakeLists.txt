# The component `python` installs the package: the sources, the module, its stub and the command.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
# In the environment's own Python, which need not be the one that the module is for.
file(GLOB SITE_PACKAGES ${ONNX_DIR}/../../python3.??/site-packages)
find_package(nanobind CONFIG REQUIRED HINTS ${SITE_PACKAGES} ${Python_SITELIB})

file(GLOB MODULE_SOURCES CONFIGURE_DEPENDS module/*.cpp)
nanobind_add_module(_tare STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN tare ${MODULE_SOURCES})
target_compile_definitions(_tare PRIVATE TARE_VERSION="${PROJECT_VERSION}")
target_compile_options(_tare PRIVATE -O0) # only passes arguments on
target_precompile_headers(_tare PRIVATE module/binding.h)
target_link_libraries(_tare PRIVATE tare)
nanobind_add_stub(_tare_stub MODULE _tare OUTPUT _tare.pyi PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR} DEPENDS _tare)

install(DIRECTORY tare DESTINATION . COMPONENT python EXCLUDE_FROM_ALL PATTERN __pycache__ EXCLUDE)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_tare.pyi DESTINATION tare COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS _tare DESTINATION tare COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS tare_cli DESTINATION tare/bin COMPONENT python EXCLUDE_FROM_ALL)
