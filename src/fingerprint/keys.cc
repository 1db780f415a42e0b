#include "fingerprint/keys.h"

#include <array>
#include <bit>
#include <memory>

namespace traindiff {
namespace {

// 65,536 columns in half a megabyte: enough for hidden sizes, most vocabularies and 256 x 256 images.
constexpr int64_t kStoredTiles = 64;

struct TileKeys {
  alignas(64) float signs[kTileColumns];
  alignas(64) uint32_t keys[kTileColumns + 1];
};

alignas(64) constexpr std::array<float, kTileColumns> kNoSigns = {};

void generate(int64_t tile, TileKeys& out) {
  const uint64_t first = tile * kTileColumns;
  const auto high = static_cast<uint32_t>(first >> 32);
  const auto low = static_cast<uint32_t>(first);
  for (int column = 0; column < kTileColumns; ++column) {
    const uint32_t word = column_word(high, low + column);
    out.signs[column] = std::bit_cast<float>(word << 31);
    out.keys[column] = word | 1;
  }
}

const TileKeys* generate_stored_tiles() {
  static TileKeys tiles[kStoredTiles];
  for (int64_t tile = 0; tile < kStoredTiles; ++tile) generate(tile, tiles[tile]);
  return tiles;
}

const TileKeys& tile_keys(int64_t tile) {
  static const TileKeys* const stored = generate_stored_tiles();
  if (tile < kStoredTiles) return stored[tile];
  thread_local const auto latest = std::make_unique<TileKeys>();
  generate(tile, *latest);
  return *latest;
}

}  // namespace

ColumnKeys column_keys(Role role, int64_t first_column) {
  const TileKeys& tile = tile_keys(first_column / kTileColumns);
  const int64_t within = first_column % kTileColumns;
  return {role == Role::batch ? kNoSigns.data() : tile.signs + within, tile.keys + within};
}

}  // namespace traindiff
