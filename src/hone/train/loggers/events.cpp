#include "hone/train/loggers/events.h"

#include <crc32c/crc32c.h>

#include <array>
#include <bit>
#include <chrono>
#include <cstring>

namespace hone::train::events {
namespace {

static_assert(std::endian::native == std::endian::little);

// A field starts with its number and its kind of encoding, which fit in one byte here.
enum Wire { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };
constexpr char tag(int number, Wire wire) { return static_cast<char>(number << 3 | wire); }

// From TensorBoard's event.proto and summary.proto.
constexpr char kEventTime = tag(1, kFixed64);
constexpr char kEventStep = tag(2, kVarint);
constexpr char kEventVersion = tag(3, kBytes);
constexpr char kEventSummary = tag(5, kBytes);
constexpr char kEventSessionLog = tag(7, kBytes);
constexpr char kSessionStatus = tag(1, kVarint);
constexpr char kSessionStart = 1;
constexpr char kSummaryValue = tag(1, kBytes);
constexpr char kValueName = tag(1, kBytes);
constexpr char kValueNumber = tag(2, kFixed32);

// A record is the event's length, that length's checksum, the event and its checksum.
constexpr size_t kChecksumBytes = 4;
constexpr size_t kHeaderBytes = sizeof(uint64_t) + kChecksumBytes;
// In an event, the step's value follows the time and two tags.
constexpr size_t kStepOffset = sizeof(double) + 2;

template <class T>
std::string fixed(T value) {
  const auto bytes = std::bit_cast<std::array<char, sizeof(T)>>(value);
  return {bytes.begin(), bytes.end()};
}

// CRC-32C, masked as TFRecord asks.
std::string checksum(std::string_view bytes) {
  return fixed<uint32_t>(std::rotr(crc32c::Crc32c(bytes.data(), bytes.size()), 15) + 0xa282ead8);
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

uint64_t take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= static_cast<uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80) break;
  }
  return value;
}

std::string sized(char field, const std::string& bytes) {
  return field + varint(bytes.size()) + bytes;
}

std::string record(int64_t step, const std::string& content) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const std::string event = kEventTime + fixed(now.count()) + kEventStep + varint(step) + content;
  const std::string length = fixed<uint64_t>(event.size());
  return length + checksum(length) + event + checksum(event);
}

// The event of the first record, or nothing if that is cut or damaged.
std::string_view first_event(std::string_view records) {
  if (records.size() < kHeaderBytes + kChecksumBytes) return {};
  uint64_t length = 0;
  std::memcpy(&length, records.data(), sizeof(length));
  if (length > records.size() - kHeaderBytes - kChecksumBytes) return {};
  const std::string_view event = records.substr(kHeaderBytes, length);
  if (records.substr(kHeaderBytes + length, kChecksumBytes) != checksum(event)) return {};
  return event;
}

}  // namespace

std::string opening(int64_t first_step) {
  return record(0, sized(kEventVersion, "brain.Event:2")) +
         record(first_step, sized(kEventSessionLog, {kSessionStatus, kSessionStart}));
}

std::string scalars(int64_t step, const Metrics& metrics) {
  std::string summary;
  for (const auto& [name, value] : metrics.entries()) {
    summary += sized(kSummaryValue,
                     sized(kValueName, name) + kValueNumber + fixed(static_cast<float>(value)));
  }
  return record(step, sized(kEventSummary, summary));
}

size_t length_through(std::string_view file, int64_t last_step) {
  size_t length = 0;
  for (size_t read = 0;;) {
    std::string_view event = first_event(file.substr(read));
    if (event.size() <= kStepOffset) return length;
    read += kHeaderBytes + event.size() + kChecksumBytes;
    event.remove_prefix(kStepOffset);
    if (take_varint(event) > static_cast<uint64_t>(last_step)) return length;
    if (event.starts_with(kEventSummary)) length = read;
  }
}

}  // namespace hone::train::events
