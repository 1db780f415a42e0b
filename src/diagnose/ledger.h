// Collects what the rules find, and leaves one finding for each fault.
#pragma once

#include <cstddef>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "diagnose/report.h"

namespace traindiff {

class Ledger {
 public:
  enum class Basis : uint8_t {
    firm,      // true whatever happened before: a setting, a shape, a run's own behaviour
    blurred,   // from comparing values after the weights had parted, so possibly an effect of an earlier fault
    residual,  // what is left when no rule fits, so any other finding up to its moment replaces it
  };

  // Findings with one cause and one `kind` (say, a class of module) are the same finding, in more places.
  void add(Finding finding, const std::string& kind = "", Basis basis = Basis::firm);
  void note(Finding note, const std::string& kind = "");

  // Gives the findings that name no ranks those of all their places.
  void locate(const std::function<std::vector<int64_t>(const std::string&, Side)>& ranks_at);

  bool empty() const { return findings_.empty(); }
  size_t size() const { return findings_.size(); }
  bool has(std::string_view cause, std::optional<std::string_view> kind = std::nullopt) const;

  // In the order in which they took effect, without those that may be effects of an earlier one.
  std::vector<Finding> findings() const;
  std::vector<Finding> notes() const;

 private:
  struct Entry {
    Finding finding;
    std::string kind;
    Basis basis = Basis::firm;
    std::set<std::string> places;
  };
  static void merge(std::vector<Entry>& entries, Finding finding, const std::string& kind, Basis basis);

  std::vector<Entry> findings_;
  std::vector<Entry> notes_;
};

}  // namespace traindiff
