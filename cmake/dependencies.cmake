# Each library is the system's where there is one, and otherwise a pinned release built with traindiff.
# -DTRAINDIFF_FETCH=ON ignores the system's.
include(FetchContent)
option(TRAINDIFF_FETCH "Fetch every library, also those that are installed" OFF)

# Settings for the fetched projects: static libraries, and none of their tests or programs.
set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
set(BUILD_SHARED_LIBS OFF)
set(FMT_INSTALL OFF)
set(INSTALL_GTEST OFF)
set(ZSTD_BUILD_PROGRAMS OFF)
set(ZSTD_BUILD_SHARED OFF)
set(ZSTD_BUILD_TESTS OFF)
set(ZSTD_LEGACY_SUPPORT OFF)
foreach(part CONTRIB EXAMPLES INSTALL TESTS)
  set(HWY_ENABLE_${part} OFF CACHE BOOL "")
endforeach()

# Further arguments go to FetchContent_Declare.
macro(traindiff_fetch name repository tag)
  message(STATUS "Fetching ${repository} ${tag}")
  FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag} GIT_SHALLOW ON
                       GIT_SUBMODULES "" ${ARGN})
  FetchContent_MakeAvailable(${name})
endmacro()

# For a library that installs a CMake package.
macro(traindiff_package name minimum repository tag)
  if(NOT TRAINDIFF_FETCH)
    find_package(${name} ${minimum} CONFIG QUIET)
  endif()
  if(NOT ${name}_FOUND)
    traindiff_fetch(${name} ${repository} ${tag})
  endif()
endmacro()

# For one that doesn't everywhere. Makes traindiff::<name>, and sets <name>_FOUND if the system's files fill it.
function(traindiff_find_files name header)
  add_library(traindiff::${name} INTERFACE IMPORTED)
  if(TRAINDIFF_FETCH)
    return()
  endif()
  find_path(${name}_INCLUDE_DIR ${header})
  if(NOT ${name}_INCLUDE_DIR)
    return()
  endif()
  if(NOT "HEADER_ONLY" IN_LIST ARGN)
    find_library(${name}_LIBRARY ${name})
    if(NOT ${name}_LIBRARY)
      return()
    endif()
    target_link_libraries(traindiff::${name} INTERFACE ${${name}_LIBRARY})
  endif()
  target_include_directories(traindiff::${name} INTERFACE ${${name}_INCLUDE_DIR})
  set(${name}_FOUND TRUE PARENT_SCOPE)
endfunction()

traindiff_package(fmt 9.1 fmtlib/fmt 10.2.1)
traindiff_package(CLI11 2.1 CLIUtils/CLI11 v2.4.2)
traindiff_package(nlohmann_json 3.10 nlohmann/json v3.11.3)
traindiff_package(hwy 1.0.3 google/highway 1.2.0)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()

traindiff_find_files(zstd zstd.h)
if(NOT zstd_FOUND)
  traindiff_fetch(zstd facebook/zstd v1.5.7 SOURCE_SUBDIR build/cmake)
  target_link_libraries(traindiff::zstd INTERFACE libzstd_static)
  target_include_directories(traindiff::zstd INTERFACE ${zstd_SOURCE_DIR}/lib)
endif()

traindiff_find_files(xxhash xxhash.h)
if(NOT xxhash_FOUND)
  traindiff_fetch(xxhash Cyan4973/xxHash v0.8.3)
  target_include_directories(traindiff::xxhash INTERFACE ${xxhash_SOURCE_DIR})
  target_compile_definitions(traindiff::xxhash INTERFACE XXH_INLINE_ALL)
endif()

traindiff_find_files(protozero protozero/pbf_reader.hpp HEADER_ONLY)
if(NOT protozero_FOUND)
  # include/ has no CMakeLists.txt, so protozero's own tests and tools are not configured.
  traindiff_fetch(protozero mapbox/protozero v1.8.0 SOURCE_SUBDIR include)
  target_include_directories(traindiff::protozero INTERFACE ${protozero_SOURCE_DIR}/include)
endif()

if(TRAINDIFF_DEVELOPER)
  traindiff_package(GTest 1.11 google/googletest v1.15.2)
endif()
