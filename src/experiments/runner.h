// All that an experiment asks of the outside. src/launch starts real processes for it, and tests answer from a script.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "diagnose/diff.h"
#include "environment/variables.h"
#include "experiments/compiler_switch.h"
#include "trace/environment_log.h"
#include "trace/recording.h"

namespace traindiff::experiments {

// What a run is given from the reference, in place of its own.
struct Feed {
  bool weights = false;
  bool batches = false;
  bool masks = false;
  bool reload_weights = false;  // at every step

  bool operator==(const Feed&) const = default;
  std::vector<std::string> kinds() const;  // as `record --feed` names them
};

// A change that the start-up hook makes to a run, whatever its script says.
struct Override {
  enum class Action : uint8_t { set_variable, unset_variable, import_before, set_setting, turn_off_feature };

  Action action = Action::set_variable;
  std::string name;
  std::string value;
};

// Something that a script may use, and that the hook can turn off.
struct Feature {
  std::string_view name;
  std::string_view title;
};

inline constexpr auto kFeatures = std::to_array<Feature>({{"amp", "Mixed precision"},
                                                          {"compile", "torch.compile"},
                                                          {"shuffle", "Shuffling"},
                                                          {"workers", "Loading data in workers"}});

struct RunRequest {
  Side side = Side::a;  // whose flag gave the command
  std::string command;  // one shell string
  int64_t steps = 0;
  // The steps before it have no detail, and are not part of the recording. With nothing, the recorder's default holds.
  std::optional<int64_t> first_step = 0;
  std::set<std::string> pins;  // as for `record --pin`
  bool keep_values = false;    // so that later runs can be fed from this one
  Feed feed;
  const Recording* feed_from = nullptr;
  bool jitter = false;
  bool float32 = false;
  bool same_inputs = false;                 // each module's are kept or fed too
  std::optional<std::string> operators_of;  // a module
  std::optional<std::vector<Override>> overrides;
  std::set<CompilerSwitch> compiler;
};

// Only a request with `overrides`, even with an empty list, gets the environment, the variables and the features.
struct RunResult {
  Recording recording;
  Environment environment;                // of its first rank, at its end
  environment::VariableValues variables;  // all of them: never to be written down
  std::set<std::string> features;
  double seconds_per_step = 0;        // 0 if the script ended by itself, or keep_values was not asked for
  std::set<CompilerSwitch> compiler;  // empty if it compiled nothing
  bool draws = false;  // a forward pass drew the framework's random numbers; known only of a run with compilation off
};

class Runner {
 public:
  virtual ~Runner() = default;

  // Throws InputError if the command fails, or if what it is fed doesn't fit.
  RunResult run(const RunRequest& request, std::string_view description);
  int64_t run_count() const { return run_count_; }

  virtual Report compare(const Recording& a, const Recording& b, const DiffOptions& options);
  // A line of progress.
  virtual void tell(std::string_view topic, std::string_view message) = 0;
  // The name of the shell that reads commands.
  virtual std::string shell() const = 0;

 private:
  virtual RunResult execute(const RunRequest& request) = 0;

  int64_t run_count_ = 0;
};

}  // namespace traindiff::experiments
