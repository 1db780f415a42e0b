#include "formats/checkpoints/checkpoint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <set>

#include "formats/checkpoints/readers.h"
#include "formats/checkpoints/shallow_json.h"

namespace traindiff::checkpoints {
namespace {

namespace fs = std::filesystem;

// In the order in which a folder's files are preferred.
enum class Format : uint8_t { index, safetensors, zip, mindspore, pickle, npy, encrypted, none };

constexpr size_t kSniffedBytes = 4096;
constexpr size_t kMostFiles = 100'000;

Format format_of(const fs::path& path) {
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return Format::none;
  const std::string start = File(path).start(kSniffedBytes);
  if (is_safetensors(start)) return Format::safetensors;
  if (start.starts_with("PK\x03\x04")) return Format::zip;
  if (start.starts_with(kNumpyMagic)) return Format::npy;
  // An event file starts with a length, which has zeros where a pickle has its first object.
  if (start.size() > 3 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 && start[2] != 0) return Format::pickle;
  if (is_mindspore(start)) return Format::mindspore;
  // MindSpore's three ciphers.
  if (start.size() > 4 && start.substr(1, 3) == "\x5E\x3A\x7F" &&
      std::string_view("\xD8\xD9\xDA").find(start[0]) != std::string::npos)
    return Format::encrypted;
  return start.starts_with('{') && start.find("\"weight_map\"") != std::string::npos ? Format::index : Format::none;
}

void read_file(const std::shared_ptr<const File>& file, Format format, Checkpoint& checkpoint);

void read_index(const std::shared_ptr<const File>& index, Checkpoint& checkpoint) {
  const nlohmann::json json = shallow_json(whole(index));
  if (!json.contains("weight_map") || !json["weight_map"].is_object()) index->refuse("its weight_map is no object");
  std::set<std::string> names;
  for (const auto& [tensor, name] : json["weight_map"].items()) {
    if (!name.is_string()) index->refuse(fmt::format("it gives {} no file", tensor));
    names.insert(name.get<std::string>());
  }
  for (const std::string& name : names) {
    const auto shard = file_beside(*index, name);
    const Format format = format_of(shard->name());
    read_file(shard, format == Format::index ? Format::none : format, checkpoint);
  }
  std::set<std::string_view> read(checkpoint.unread.begin(), checkpoint.unread.end());
  for (const StoredTensor& tensor : checkpoint.tensors) read.insert(tensor.name);
  for (const auto& [tensor, name] : json["weight_map"].items()) {
    if (!read.contains(tensor)) index->refuse(fmt::format("{} is not in {}", tensor, name.get<std::string>()));
  }
}

void read_file(const std::shared_ptr<const File>& file, Format format, Checkpoint& checkpoint) {
  switch (format) {
    case Format::index:
      read_index(file, checkpoint);
      break;
    case Format::safetensors:
      read_safetensors(whole(file), checkpoint);
      break;
    case Format::zip:
      read_zip(whole(file), checkpoint);
      break;
    case Format::mindspore:
      read_mindspore(whole(file), checkpoint);
      break;
    case Format::pickle:
      read_pickle(whole(file), checkpoint);
      break;
    case Format::npy:
      read_npy(whole(file), "", checkpoint);
      break;
    case Format::encrypted:
      throw InputError(fmt::format(
          "{} is an encrypted MindSpore checkpoint. Load it with its key, and save it without.", file->name()));
    case Format::none:
      file->refuse("it is no checkpoint, or only a pointer of Git LFS");
  }
}

// Those of the best format that it has.
std::pair<Format, std::vector<fs::path>> files_in(const fs::path& folder) {
  std::map<Format, std::vector<fs::path>> found;
  std::error_code error;
  size_t seen = 0;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator() && seen++ < kMostFiles;
       entry.increment(error)) {
    // What Hugging Face's Trainer saves beside the weights.
    const std::string name = entry->path().filename();
    if (name != "training_args.bin" && name != "optimizer.pt" && name != "scheduler.pt" && name != "scaler.pt" &&
        !name.starts_with("rng_state"))
      found[format_of(entry->path())].push_back(entry->path());
  }
  found[Format::none].clear();
  std::ranges::sort(found.begin()->second);
  return *found.begin();
}

// "model-00001-of-00003.safetensors"
void check_shard_count(const fs::path& folder, const std::vector<fs::path>& files) {
  size_t count = 0;
  if (RE2::PartialMatch(files.front().filename().string(), R"(\d+-of-0*(\d+))", &count) && count > files.size()) {
    throw InputError(fmt::format("{} has {} of its {} shards. Copy the rest.", folder.string(), files.size(), count));
  }
}

void read_folder(const fs::path& folder, Checkpoint& checkpoint) {
  auto [format, files] = files_in(folder);
  if (format == Format::index) {
    // Safetensors and PyTorch's files may hold the same model side by side.
    const auto is_other = [](const fs::path& path) {
      return path.filename().string().find("safetensors") == std::string::npos;
    };
    if (!std::ranges::all_of(files, is_other)) std::erase_if(files, is_other);
  } else {
    check_shard_count(folder, files);
  }
  std::map<std::string, const fs::path*> homes;
  for (const fs::path& path : files) {
    Checkpoint part;
    const auto file = std::make_shared<const File>(path);
    read_file(file, format, part);
    for (StoredTensor& tensor : part.tensors) {
      const std::string name = tensor.name.empty() ? path.stem().string() : tensor.name;
      if (const fs::path* home = homes.try_emplace(name, &path).first->second; home != &path) {
        throw InputError(fmt::format("{} is ambiguous: both {} and {} in it hold {}. Name one of them.",
                                     folder.string(), home->filename().string(), path.filename().string(), name));
      }
      checkpoint.add(*file, name, std::move(tensor));
    }
    checkpoint.unread.insert(checkpoint.unread.end(), part.unread.begin(), part.unread.end());
  }
}

bool is_distributed(const fs::path& folder) { return format_of(folder / kDistributedIndex) == Format::pickle; }

}  // namespace

void Checkpoint::add(const File& file, std::string name, StoredTensor tensor) {
  if (tensors.size() + unread.size() >= kMostTensors)
    throw InputError(fmt::format("{} has more than the limit of {} tensors.", file.name(), kMostTensors));
  tensors.emplace_back(std::move(tensor)).name = std::move(name);
}

std::shared_ptr<const File> file_beside(const File& index, const std::string& name) {
  const fs::path relative = fs::path(name).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..")
    index.refuse(fmt::format("it names '{:.200}', which is not in its folder", name));
  return std::make_shared<const File>(fs::path(index.name()).parent_path() / relative);
}

bool is_checkpoint(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return format_of(path) != Format::none;
  return is_distributed(path) || files_in(path).first != Format::none;
}

Checkpoint open_checkpoint(const fs::path& path) {
  Checkpoint checkpoint{.name = path};
  if (path.filename() == kDistributedIndex || path.extension() == ".distcp") {
    read_distributed(path.parent_path(), checkpoint);
  } else if (!fs::is_directory(path)) {
    read_file(std::make_shared<const File>(path), format_of(path), checkpoint);
  } else if (is_distributed(path)) {
    read_distributed(path, checkpoint);
  } else {
    read_folder(path, checkpoint);
  }
  if (checkpoint.tensors.empty() && checkpoint.unread.empty())
    throw InputError(fmt::format("{} holds no tensor.", checkpoint.name));
  std::map<std::string, int> counts;
  for (StoredTensor& tensor : checkpoint.tensors) {
    if (tensor.name.empty()) tensor.name = "tensor";
    if (const int count = ++counts[tensor.name]; count > 1) tensor.name += fmt::format("#{}", count);
  }
  return checkpoint;
}

}  // namespace traindiff::checkpoints
