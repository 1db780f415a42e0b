# The CUDA kernels become one file beside the Python module. Without nvcc there is none, and PyTorch's operators serve.
find_program(TRAINDIFF_NVCC nvcc HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin)
# Machine code for the GPUs that most people train on. The driver compiles the oldest's PTX for any other.
set(TRAINDIFF_GPUS "80;90" CACHE STRING "Compute capabilities to compile the kernels for")
if(TRAINDIFF_NVCC)
  execute_process(COMMAND ${TRAINDIFF_NVCC} --version OUTPUT_VARIABLE nvcc_version ERROR_QUIET)
endif()
if(NOT nvcc_version MATCHES "release (1[2-9]|[2-9][0-9])\\.")
  message(STATUS "No nvcc of CUDA 12 or later: building without the CUDA kernels")
  return()
endif()

set(image ${CMAKE_CURRENT_BINARY_DIR}/fingerprint.fatbin)
set(targets -gencode arch=compute_75,code=compute_75)
foreach(gpu ${TRAINDIFF_GPUS})
  list(APPEND targets -gencode arch=compute_75,code=sm_${gpu})
endforeach()
# A kernel that fuses only where its source says so gives the bits that the host's run of it gives.
add_custom_command(
  OUTPUT ${image}
  COMMAND ${TRAINDIFF_NVCC} -fatbin -std=c++20 --expt-relaxed-constexpr -fmad=false ${targets}
          -ccbin ${CMAKE_CXX_COMPILER} -allow-unsupported-compiler -I ${PROJECT_SOURCE_DIR}/src -MD -MF ${image}.d
          -o ${image} ${PROJECT_SOURCE_DIR}/src/fingerprint/cuda/kernels.cu
  DEPENDS ${PROJECT_SOURCE_DIR}/src/fingerprint/cuda/kernels.cu
  DEPFILE ${image}.d
  COMMENT "Compiling the CUDA kernels")
add_custom_target(cuda_kernels DEPENDS ${image})
add_dependencies(_core cuda_kernels)
install(FILES ${image} DESTINATION traindiff COMPONENT traindiff)
