// The values that a log holds, in its own order. Each form of log has a reader that puts them here.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/logs/keys.h"
#include "formats/logs/numbers.h"

namespace traindiff::logs {

inline constexpr int64_t kNoStep = std::numeric_limits<int64_t>::min();

// A line, a table's row or a JSON object.
struct Row {
  int64_t step = kNoStep;
  int64_t total = 0;  // the 100 of "step 5/100"
  double epoch = NAN;
  int32_t rank = -1;
  uint16_t run = 0;
  bool is_hinted = false;  // its step is from an earlier line or a progress bar
};

struct Column {
  Key key;
  std::vector<uint32_t> rows;
  std::vector<double> values;
  Precision precision;
  Precision coarsest{.decimals = 400, .digits = 400};
  std::string error;
  std::vector<int64_t> blank_steps;  // of the rows that have no loss, and leave this one empty
};

class Entries {
 public:
  struct Name {
    Key key;
    Column* column = nullptr;
  };

  Entries(std::string source, const std::optional<std::string>& metric);

  // It lasts until forget_names().
  Name& name(std::string_view text);
  // A log's free text has no end of words.
  void forget_names();
  // As name(), and it lasts.
  Name lasting_name(std::string_view text) const { return {classify(text, metric_)}; }

  // A quick test that is true of every line with a loss's name in it, or "value".
  bool may_name_values(std::string_view line) const;

  // These fill the open row. Throws InputError past the limit of size.
  void put(Name& name, const Number& number, int64_t total = 0);
  void put_step(int64_t step, Sureness sureness, int64_t total = 0);
  void put_label(const Key& key, std::string_view label);
  void put_rank(int64_t rank);
  // For a value that can't be read. It matters only if its column is the one that is chosen.
  void refuse(Name& name, std::string error);
  // For an empty cell, or a null.
  void put_blank(Name& name);
  void set_evaluating(bool evaluating) { evaluating_ = evaluating; }
  // The same, also for the values that the open row already has.
  void make_row_evaluation();
  // Says whether it had any value of a series. One that has only a step or an epoch lends it to the next.
  bool end_row();

  // Makes room for this many times what it holds, since growing by steps would touch twice the memory.
  void reserve(double factor);
  void reverse();

  void hint_step(int64_t step, int64_t total);
  Sureness sureness() const { return sureness_; }
  bool row_has_loss() const { return has_loss_; }

  std::string source;
  std::vector<Row> rows;
  std::map<std::string, Column, std::less<>> columns;  // by name
  std::vector<std::string> runs{""};
  bool may_be_cut = false;   // the open row is the last, and has no line end
  bool last_counts = false;  // a step that is there again was redrawn, and is not another rank's

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  Column* column_for(Name& name);
  void add_value(Name& name, const Number& number);
  void close_row();

  std::optional<std::string> metric_;
  std::unordered_map<std::string, Name, Hash, std::equal_to<>> names_;
  std::array<decltype(names_)::value_type*, 256> recent_names_{};  // by a quicker hash
  std::vector<Column*> blanks_;                                    // in the open row
  Row row_;
  Row hint_;
  Sureness sureness_ = Sureness::none;
  bool evaluating_ = false;
  bool has_value_ = false;
  bool has_loss_ = false;
};

}  // namespace traindiff::logs
