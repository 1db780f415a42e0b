// iconv, to UTF-8.
#pragma once

#include <iconv.h>

#include <string>
#include <string_view>

namespace traindiff::logs {

class Converter {
 public:
  explicit Converter(const char* encoding) : handle_(iconv_open("UTF-8", encoding)) {}
  ~Converter() {
    if (is_open()) iconv_close(handle_);
  }
  Converter(const Converter&) = delete;
  Converter& operator=(const Converter&) = delete;

  // Appends as much as is valid, and gives the rest.
  std::string_view convert(std::string_view bytes, std::string& out) {
    if (!is_open()) return bytes;
    const size_t before = out.size();
    size_t room = 2 * bytes.size();
    out.resize(before + room);
    char* from = const_cast<char*>(bytes.data());
    char* to = out.data() + before;
    size_t left = bytes.size();
    iconv(handle_, &from, &left, &to, &room);
    out.resize(out.size() - room);
    return {from, left};
  }

 private:
  bool is_open() const { return reinterpret_cast<intptr_t>(handle_) != -1; }

  iconv_t handle_;
};

}  // namespace traindiff::logs
