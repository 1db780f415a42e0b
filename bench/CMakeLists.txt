# kernel.py loads this, so that the plain read and the fingerprint are timed in turn on the same memory.
add_library(plain_read MODULE plain_read.cc)
target_include_directories(plain_read PRIVATE .)
target_link_libraries(plain_read PRIVATE traindiff_options hwy::hwy)

# ranks.py runs this to write its recordings.
add_executable(ranks ranks.cc ranks_values.cc)
target_link_libraries(ranks PRIVATE traindiff_trace)
