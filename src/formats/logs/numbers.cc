#include "formats/logs/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>

namespace traindiff::logs {
namespace {

constexpr double kLargestStep = 1e15;
constexpr size_t kLongestNumber = 400;
constexpr int kLargestExponent = 400;

std::optional<Number> leading_nonfinite(std::string_view text, size_t sign) {
  size_t end = sign;
  while (end < text.size() && is_letter(text[end])) ++end;
  const std::string_view word = text.substr(sign, end - sign);
  if (same_word(word, "nan")) return Number{.value = NAN, .length = end};
  if (!same_word(word, "inf") && !same_word(word, "infinity")) return std::nullopt;
  return Number{.value = text[0] == '-' ? -INFINITY : INFINITY, .length = end};
}

size_t digits_end(std::string_view text, size_t at) {
  while (at < text.size() && is_digit(text[at])) ++at;
  return at;
}

// After as many groups of three digits as follow.
size_t groups_end(std::string_view text, size_t at, char mark) {
  while (at < text.size() && text[at] == mark && digits_end(text, at + 1) == at + 4) at += 4;
  return at;
}

// Where the whole part ends, and so where a decimal mark would be.
size_t whole_end(std::string_view text, size_t first, Commas commas) {
  const size_t end = digits_end(text, first);
  if (commas == Commas::end_it || end == first || end - first > 3 || text[first] == '0') return end;
  const auto is_before = [&](size_t at, char mark) {
    return at + 1 < text.size() && text[at] == mark && is_digit(text[at + 1]);
  };
  const size_t by_commas = groups_end(text, end, ',');
  if (commas == Commas::group || (by_commas > end && is_before(by_commas, '.')) || by_commas > end + 4)
    return by_commas;
  // Within a line, 1.234,5 is likelier to be two numbers.
  const size_t by_points = groups_end(text, end, '.');
  const size_t last = is_before(by_points, ',') ? digits_end(text, by_points + 1) : by_points;
  return commas == Commas::cell && last == text.size() && (last > by_points || last > end + 4) ? by_points : end;
}

std::optional<Number> leading_any(std::string_view text, Commas commas) {
  text = text.substr(0, kLongestNumber);
  const size_t sign = !text.empty() && (text[0] == '-' || text[0] == '+') ? 1 : 0;
  if (sign < text.size() && is_letter(text[sign])) return leading_nonfinite(text, sign);
  const size_t point = whole_end(text, sign, commas);
  size_t end = point;
  if (point < text.size()) {
    const size_t fraction = digits_end(text, point + 1);
    const bool is_comma = commas >= Commas::decimal && text[point] == ',' && fraction > point + 1 && point > sign &&
                          (fraction + 1 >= text.size() || text[fraction] != '.' || !is_digit(text[fraction + 1]));
    if (is_comma || (text[point] == '.' && (point > sign || fraction > point + 1))) end = fraction;
  }
  if (end == sign) return std::nullopt;

  std::array<char, kLongestNumber + 8> plain;
  size_t size = 0;
  Number number{.precision = {.decimals = end > point ? static_cast<int>(end - point - 1) : 0}};
  for (size_t at = sign; at < end; ++at) {
    if (!is_digit(text[at])) continue;
    if (text[at] != '0' || size > 0) plain[size++] = text[at];
  }
  number.precision.digits = static_cast<int>(size);
  if (end + 1 < text.size() && (text[end] | 0x20) == 'e') {
    const size_t first = end + (text[end + 1] == '-' || text[end + 1] == '+' ? 2 : 1);
    if (const size_t last = digits_end(text, first); last > first) {
      int exponent = kLargestExponent;
      std::from_chars(text.data() + first, text.data() + last, exponent);
      number.precision.decimals += std::min(exponent, kLargestExponent) * (text[end + 1] == '-' ? 1 : -1);
      end = last;
    }
  }
  number.length = end;
  if (size == 0) return number;
  plain[size++] = 'e';
  const char* last = std::to_chars(plain.data() + size, plain.data() + plain.size(), -number.precision.decimals).ptr;
  if (std::from_chars(plain.data(), last, number.value).ec != std::errc())
    number.value = number.precision.decimals > number.precision.digits ? 0 : INFINITY;
  if (text[0] == '-') number.value = -number.value;
  return number;
}

}  // namespace

bool Number::is_whole() const {
  return std::abs(value) < kLargestStep && value == static_cast<double>(static_cast<int64_t>(value));
}

// Most numbers are some digits with at most a point and a short exponent. While the digits and the power of ten each
// fit a double, one division is rounded rightly.
std::optional<Number> leading_number(std::string_view text, Commas commas) {
  constexpr size_t kMostDigits = 19;
  static constexpr auto kTens = [] {
    std::array<double, 23> tens{1};
    for (size_t i = 1; i < tens.size(); ++i) tens[i] = 10 * tens[i - 1];
    return tens;
  }();
  uint64_t whole = 0;
  size_t at = 0;
  int digits = 0;
  const auto take_digits = [&] {
    for (; at < text.size() && is_digit(text[at]); ++at) {
      whole = 10 * whole + (text[at] - '0');
      digits += whole != 0 ? 1 : 0;
    }
  };
  take_digits();
  if (at == 0) return leading_any(text, commas);
  int decimals = 0;
  if (at < text.size() && text[at] == '.') {
    const size_t first = ++at;
    take_digits();
    decimals = static_cast<int>(at - first);
  }
  if (at > kMostDigits || whole >> 53U != 0) return leading_any(text, commas);
  if (at + 1 < text.size() && (text[at] | 0x20) == 'e') {
    // As printf writes it: a sign and two digits.
    if ((text[at + 1] != '-' && text[at + 1] != '+') || digits_end(text, at + 2) != at + 4)
      return leading_any(text, commas);
    const int exponent = (10 * (text[at + 2] - '0')) + (text[at + 3] - '0');
    decimals += text[at + 1] == '-' ? exponent : -exponent;
    if (decimals < 0 || decimals >= std::ssize(kTens)) return leading_any(text, commas);
    at += 4;
  } else if (at + 1 < text.size() && (text[at] == ',' || text[at] == '.') && is_digit(text[at + 1])) {
    return leading_any(text, commas);
  }
  return Number{static_cast<double>(whole) / kTens[decimals], {decimals, digits}, at};
}

}  // namespace traindiff::logs
