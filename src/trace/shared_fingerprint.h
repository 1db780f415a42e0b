// An event's fingerprint, or none. A module's output is the next one's input, so copies share it and none changes it.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "fingerprint/fingerprint.h"

namespace traindiff {

class SharedFingerprint {
 public:
  SharedFingerprint() = default;
  SharedFingerprint(std::shared_ptr<const Fingerprint> tensor) : tensor_(std::move(tensor)) {}
  SharedFingerprint(Fingerprint tensor) : tensor_(std::make_shared<const Fingerprint>(std::move(tensor))) {}
  SharedFingerprint(std::optional<Fingerprint> tensor) {
    if (tensor) tensor_ = std::make_shared<const Fingerprint>(std::move(*tensor));
  }

  explicit operator bool() const { return tensor_ != nullptr; }
  const Fingerprint& operator*() const { return *tensor_; }
  const Fingerprint* operator->() const { return tensor_.get(); }
  const Fingerprint* get() const { return tensor_.get(); }

  bool operator==(const SharedFingerprint& other) const {
    return tensor_ && other.tensor_ ? *tensor_ == *other.tensor_ : tensor_ == other.tensor_;
  }

 private:
  std::shared_ptr<const Fingerprint> tensor_;
};

}  // namespace traindiff
