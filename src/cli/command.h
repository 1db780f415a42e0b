// A command as data. Only main.cc sees the parser, which is slow to compile.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace traindiff {

struct Option {
  std::string name;   // "--level", or "RUN" for a positional one
  std::string value;  // what the help calls its value; empty for a flag or a positional one
  std::string help;
  std::string short_name;
  bool required = false;
};

struct Arguments {
  std::map<std::string, std::string, std::less<>> given;  // by Option::name
  std::vector<std::string> command;                       // the words after "--"

  bool has(std::string_view name) const { return given.contains(name); }
  std::optional<std::string> value(std::string_view name) const {
    const auto found = given.find(name);
    return found == given.end() ? std::nullopt : std::optional(found->second);
  }
};

struct Command {
  // What the words after "--" are: another program's command line, or options for a script.
  enum class PassesOn : uint8_t { nothing, command, options };

  std::string name;
  std::string summary;
  std::vector<Option> parameters;
  PassesOn passes_on = PassesOn::nothing;
  std::string epilogue;                    // examples, at the end of the help
  int (*run)(const Arguments&) = nullptr;  // gives the exit status; throws InputError
};

Command record_command();
Command diff_command();
Command check_command();
Command investigate_command();
Command show_command();
Command explain_command();
Command demo_command();

}  // namespace traindiff
