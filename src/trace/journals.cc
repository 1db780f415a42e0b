#include "trace/journals.h"

#include <algorithm>
#include <map>

#include "trace/file_names.h"
#include "trace/reader.h"
#include "trace/writer.h"

namespace traindiff {
namespace {

// A live process can replace its file between the listing and the opening.
constexpr int kListings = 3;

ProcessJournal read_journal(const std::filesystem::path& file) {
  // First, or a process that ends in between would seem to have died.
  const bool is_live = is_being_written(file);
  Reader reader(file);
  ProcessJournal journal{.header = reader.header()};
  while (std::optional<Step> part = reader.next()) std::ranges::move(part->events, std::back_inserter(journal.events));
  journal.closing = reader.closing();
  journal.is_live = is_live && !journal.closing;
  if (!journal.is_live) journal.damage = reader.damage();
  return journal;
}

std::vector<ProcessJournal> read_all_journals(const std::vector<std::filesystem::path>& folders) {
  std::map<std::pair<int64_t, std::string>, ProcessJournal> by_process;
  const auto generation = [](const ProcessJournal& journal) { return number(journal.header.attributes, "generation"); };
  for (const std::filesystem::path& folder : folders) {
    for (const std::filesystem::path& file : journal_files_in(folder)) {
      ProcessJournal journal = read_journal(file);
      if (!generation(journal)) continue;  // its header is not written yet
      const std::pair process(journal.header.started_ns, text(journal.header.attributes, "process").value_or(""));
      const auto known = by_process.find(process);
      if (known == by_process.end() || generation(journal) < generation(known->second))
        by_process.insert_or_assign(process, std::move(journal));
    }
  }
  std::vector<ProcessJournal> journals;
  journals.reserve(by_process.size());
  for (auto& [process, journal] : by_process) journals.push_back(std::move(journal));
  return journals;
}

}  // namespace

std::vector<std::filesystem::path> journal_files_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error); !error && entry != end(entry);
       entry.increment(error)) {
    if (is_journal_file(entry->path())) files.push_back(entry->path());
  }
  return files;
}

std::vector<ProcessJournal> read_journals(const std::vector<std::filesystem::path>& folders) {
  for (int listing = 1;; ++listing) {
    try {
      return read_all_journals(folders);
    } catch (const InputError&) {
      if (listing == kListings) throw;
    }
  }
}

}  // namespace traindiff
