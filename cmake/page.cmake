# Puts the report's style and scripts, and the chart library, into the program.
set(page_folder ${PROJECT_SOURCE_DIR}/src/page)
set(page_scripts base charts map tree tables main)
list(TRANSFORM page_scripts REPLACE ".+" "${page_folder}/\\0.js")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_scripts} ${page_folder}/page.css)

file(READ ${page_folder}/page.css page_style)
file(READ ${TRAINDIFF_DYGRAPHS} page_library)
# A browser with its developer tools open would ask for that file.
string(REGEX REPLACE "//# sourceMappingURL=[^\n]*" "" page_library "${page_library}")
set(page_script "")
foreach(script ${page_scripts})
  file(READ ${script} text)
  string(APPEND page_script "${text}")
endforeach()
configure_file(${page_folder}/assets.h.in page/assets.h @ONLY)
target_include_directories(traindiff_page PRIVATE ${PROJECT_BINARY_DIR})
