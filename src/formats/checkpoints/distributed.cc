// torch.distributed.checkpoint: a pickled index, and files in which each shard is a torch.save() of its own.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "formats/checkpoints/pickled_tensors.h"
#include "formats/checkpoints/readers.h"
#include "trace/progress.h"
#include "trace/reader.h"

namespace traindiff::checkpoints {
namespace {

// `info` is a _StorageInfo.
StoredTensor read_shard(const File& index, const Node& info,
                        std::map<std::string, std::shared_ptr<const File>>& files) {
  if (!info.field("transform_descriptors").items.empty())
    throw InputError(fmt::format("{} was saved with an extension, such as zstd. Save it without.", index.name()));
  const std::string& name = info.field("relative_path").text;
  std::shared_ptr<const File>& file = files[name];
  if (!file) file = file_beside(index, name);
  Checkpoint shard;
  read_zip(whole(file).part(info.field("offset").integer, info.field("length").integer), shard);
  if (shard.tensors.size() != 1) file->refuse("a shard is not one tensor");
  return std::move(shard.tensors.front());
}

void add_shard(const File& index, StoredTensor& tensor, StoredTensor shard, Shape offset) {
  if (offset.empty()) offset.resize(tensor.shape.size());
  bool fits =
      shard.dtype == tensor.dtype && shard.shape.size() == tensor.shape.size() && offset.size() == tensor.shape.size();
  if (fits && element_count(shard.shape) == 0) return;
  for (size_t axis = 0; fits && axis < offset.size(); ++axis)
    fits = offset[axis] >= 0 && offset[axis] <= tensor.shape[axis] - shard.shape[axis];
  if (!fits) index.refuse(fmt::format("a shard of {} doesn't fit it", tensor.name));
  tensor.pieces.emplace_back(std::move(shard.pieces.front())).box.offset = std::move(offset);
}

}  // namespace

void read_distributed(const std::filesystem::path& folder, Checkpoint& checkpoint) {
  const auto index = std::make_shared<const File>(folder / kDistributedIndex);
  Cursor cursor(whole(index));
  const Pickle pickle(cursor);
  const Node& entries = pickle.root().field("state_dict_metadata");
  std::map<std::string_view, size_t> places;
  for (size_t i = 0; i + 1 < entries.items.size(); i += 2) {
    const Node& entry = entries.item(i + 1);
    if (entry.name() != "TensorStorageMetadata") continue;
    const Node& properties = entry.field("properties");
    const auto dtype =
        torch_dtype(properties.state != nullptr && !properties.state->has_keys ? properties.state->item(0)
                                                                               : properties.field("dtype"));
    if (!dtype) {
      checkpoint.unread.push_back(entries.item(i).text);
      continue;
    }
    const Shape shape = entry.field("size").integers();
    checked_count(*index, shape);
    places[entries.item(i).text] = checkpoint.tensors.size();
    checkpoint.add(*index, entries.item(i).text, {.dtype = *dtype, .shape = shape});
  }
  const Node& shards = pickle.root().field("storage_data");
  std::map<std::string, std::shared_ptr<const File>> files;
  for (size_t i = 0; i + 1 < shards.items.size(); i += 2) {
    const auto place = places.find(shards.item(i).field("fqn").text);
    if (place == places.end()) continue;
    tell_progress("opening " + folder.string(), static_cast<int64_t>(i), std::ssize(shards.items));
    add_shard(*index, checkpoint.tensors[place->second], read_shard(*index, shards.item(i + 1), files),
              shards.item(i).field("offset").integers());
  }
  for (const StoredTensor& tensor : checkpoint.tensors) {
    int64_t held = 0;
    for (const Piece& piece : tensor.pieces) held += element_count(piece.box.shape);
    if (held != element_count(tensor.shape)) index->refuse(fmt::format("the shards of {} don't cover it", tensor.name));
  }
}

}  // namespace traindiff::checkpoints
