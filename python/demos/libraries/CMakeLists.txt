# The demos' shared libraries. Each folder stands for a wheel that brings its own copy of what it needs.
function(demo_library target folder name source)
  add_library(${target} SHARED ${source})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} CXX_VISIBILITY_PRESET default UNITY_BUILD OFF
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/share/traindiff/libraries/${folder}
                        BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
  install(TARGETS ${target} LIBRARY DESTINATION ${share}/libraries/${folder} COMPONENT traindiff)
  add_dependencies(traindiff ${target})
endfunction()

foreach(package layers arrays)
  demo_library(demo_${package}_math ${package} demomath math.cc)
  demo_library(demo_${package} ${package} ${package} package.cc)
  target_link_libraries(demo_${package} PRIVATE demo_${package}_math)
endforeach()
target_compile_definitions(demo_arrays_math PRIVATE SHORT_PRODUCTS)
demo_library(demo_fast fast fastcodec flush.cc)
