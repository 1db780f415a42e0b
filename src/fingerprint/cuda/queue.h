// Fingerprints of tensors on one GPU. They are taken on the tensors' own streams, and nothing waits until settle().
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "fingerprint/cuda/device.h"
#include "fingerprint/layout.h"

namespace traindiff::cuda {

// One thread at a time may use it. All functions throw std::runtime_error if the device fails.
class Queue {
 public:
  using Waiter = std::function<void(const std::function<void()>& wait)>;

  explicit Queue(std::unique_ptr<Device> device) : device_(std::move(device)) {}

  // Throws unless the device agrees with the host's kernel on some made-up tensors.
  void check();

  // The tensor must stay as it is until launch(), so that several can share one. The result is valid after settle().
  // Null for a layout that the kernel can't follow.
  std::shared_ptr<Fingerprint> add(const TensorView& tensor, Role role, int64_t batch_size, StreamHandle stream);
  void launch();

  // While `waiter` waits, another thread may use the queue.
  void settle(const Waiter& waiter = [](const auto& wait) { wait(); });

 private:
  struct Piece {
    int64_t first_sample;
    int64_t samples;
    const double* results;
  };
  struct Pending {
    std::shared_ptr<Fingerprint> fingerprint;
    Layout layout;
    std::vector<Piece> pieces;
    const Probe* probes = nullptr;
    uint32_t held_probes = 0;  // a bit for each
  };

  void add_probes(Job& job, int64_t start, Pending& pending);
  void push(Job job, StreamHandle stream);
  double* room_for_results(size_t count);
  static void finish(const Pending& pending);

  std::unique_ptr<Device> device_;
  Launch next_;
  StreamHandle next_stream_ = 0;
  uint32_t blocks_ = 0;
  uint32_t join_blocks_ = 0;
  size_t scratch_used_ = 0;
  std::map<StreamHandle, double*> scratch_;  // a stream runs one launch at a time, so each can use all of it
  std::set<StreamHandle> busy_;
  std::vector<Pending> pending_;
  std::vector<std::span<double>> used_chunks_;
  std::vector<std::span<double>> free_chunks_;
  std::span<double> room_;
};

}  // namespace traindiff::cuda
