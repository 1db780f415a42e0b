// What the queue needs of a GPU. The tests have one that runs the kernels on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "fingerprint/cuda/launch.h"

namespace traindiff::cuda {

using StreamHandle = uintptr_t;

// All of these throw std::runtime_error. Memory is 16-byte aligned, and is never given back.
class Device {
 public:
  virtual ~Device() = default;

  // Host memory that kernels can read and write at the same address.
  virtual void* allocate_mapped(size_t bytes) = 0;
  virtual void* allocate(size_t bytes) = 0;
  virtual void launch(Kernel kernel, uint32_t blocks, const Launch& launch, StreamHandle stream) = 0;
  virtual void wait(StreamHandle stream) = 0;
  // A stream that waits for no work of the user's.
  virtual StreamHandle own_stream() = 0;
};

// Through the driver that the process has already loaded. `image` is the path of the compiled kernels.
std::unique_ptr<Device> open_gpu(int ordinal, const std::string& image);

}  // namespace traindiff::cuda
