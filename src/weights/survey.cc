#include "weights/survey.h"

#include <fmt/core.h>

#include <algorithm>

#include "diagnose/endings.h"
#include "diagnose/wording.h"
#include "fingerprint/algebra.h"
#include "trace/progress.h"
#include "trace/split.h"

namespace traindiff::weights {

Survey survey(const checkpoints::Checkpoint& checkpoint) {
  int64_t total = 0;
  for (const checkpoints::StoredTensor& tensor : checkpoint.tensors) total += element_count(tensor.shape);
  const std::string work = "reading " + checkpoint.name;
  int64_t done = 0;
  Survey all;
  std::vector<char> bytes;
  for (const checkpoints::StoredTensor& tensor : checkpoint.tensors) {
    std::optional<Fingerprint> whole;
    for (const checkpoints::Box& tile : checkpoints::tiles_of(tensor.shape, !is_row_major(tensor))) {
      read_box(tensor, tile, bytes);
      TensorView view{.data = bytes.data(), .dtype = tensor.dtype, .shape = tile.shape};
      if (tile.shape != tensor.shape) std::tie(view.global_shape, view.offset) = std::tie(tensor.shape, tile.offset);
      Fingerprint part = take_fingerprint(view, Role::parameter);
      if (whole) {
        add_box(*whole, part);
      } else {
        whole = std::move(part);
      }
      tell_progress(work, done += element_count(tile.shape), total);
    }
    if (whole) all.push_back({&tensor, std::move(*whole)});
  }
  return all;
}

bool is_training_state(std::string_view name) {
  const auto is_of_training = [](std::string_view part) {
    for (const std::string_view start :
         {"optim", "exp_avg", "moment1", "moment2", "adam_m", "adam_v", "momentum_buffer", "lr_scheduler", "scheduler",
          "rng_", "random_state", "callbacks", "loops"}) {
      if (part.starts_with(start)) return true;
    }
    return part == "opt" || part == "moments" || part == "scaler" || part == "global_step" || part == "learning_rate" ||
           part == "epoch_num" || part == "step_num" || part == "num_batches_tracked" || part.ends_with("rng_state");
  };
  return std::ranges::any_of(split<std::string_view>(name, "."), is_of_training);
}

void weigh_unread(const checkpoints::Checkpoint& checkpoint, Side run, Report& report) {
  if (checkpoint.unread.empty()) return;
  Finding why =
      reason(fmt::format("{} has {} of a type or a layout that can't be read, such as a sparse or a quantised one.",
                         checkpoint.name, plural(std::ssize(checkpoint.unread), "tensor")),
             "save them as dense tensors of a common type.");
  why.where = checkpoint.unread.front();
  why.count = std::ssize(checkpoint.unread);
  why.run = run;
  doubt(report, why);
}

}  // namespace traindiff::weights
