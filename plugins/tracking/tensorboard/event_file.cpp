#include "tracking/tensorboard/event_file.hpp"

#include <bit>
#include <boost/crc.hpp>
#include <looptap/plugin/text.hpp>

#include "support/files/little_endian.hpp"

namespace looptap::plugins {
namespace {

/// A protobuf message. The numbers are fields', from TensorBoard's event.proto and summary.proto.
class Message {
 public:
  Message& integer(int field, std::uint64_t value) {
    key(field, 0);
    return varint(value);
  }
  Message& real(int field, double value) {
    append_little_endian(key(field, 1), std::bit_cast<std::uint64_t>(value), 8);
    return *this;
  }
  Message& single(int field, float value) {
    append_little_endian(key(field, 5), std::bit_cast<std::uint32_t>(value), 4);
    return *this;
  }
  Message& text(int field, std::string_view value) {
    key(field, 2);
    varint(value.size()).bytes_ += value;
    return *this;
  }
  Message& message(int field, const Message& inner) { return text(field, inner.bytes_); }
  Message& reals(int field, const std::vector<double>& values) {
    std::string packed;
    for (const double value : values)
      append_little_endian(packed, std::bit_cast<std::uint64_t>(value), 8);
    return text(field, packed);
  }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string& key(int field, int wire_type) { return varint((field << 3) | wire_type).bytes_; }
  Message& varint(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
    return *this;
  }

  std::string bytes_;
};

void append_checked(std::string& out, std::string_view bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> castagnoli;
  castagnoli.process_bytes(bytes.data(), bytes.size());
  out += bytes;
  append_little_endian(
      out, std::rotr(static_cast<std::uint32_t>(castagnoli.checksum()), 15) + 0xA282EAD8, 4);
}

void append_event(std::string& out, const Message& event) {
  std::string length;
  append_little_endian(length, event.bytes().size(), 8);
  append_checked(out, length);
  append_checked(out, event.bytes());
}

Message event_at(EventTime time) {
  return Message().real(1, time.unix_seconds).integer(2, time.step);
}

/// One tag that is not UTF-8 would make readers refuse the event.
Message value_of(std::string_view tag) { return Message().text(1, printable(tag)); }

}  // namespace

void append_file_version(std::string& out, EventTime time) {
  append_event(out, event_at(time).text(3, "brain.Event:2"));
}

void append_start(std::string& out, EventTime time) {
  append_event(out, event_at(time).message(7, Message().integer(1, 1)));
}

void append_scalar(std::string& out, EventTime time, std::string_view tag, double value) {
  append_event(out,
               event_at(time).message(
                   5, Message().message(1, value_of(tag).single(2, static_cast<float>(value)))));
}

void append_histogram(std::string& out, EventTime time, std::string_view tag,
                      const Histogram& histogram) {
  Message proto;
  proto.real(1, histogram.min)
      .real(2, histogram.max)
      .real(3, histogram.count)
      .real(4, histogram.sum);
  proto.real(5, histogram.sum_of_squares)
      .reals(6, histogram.right_edges)
      .reals(7, histogram.counts);
  append_event(out,
               event_at(time).message(5, Message().message(1, value_of(tag).message(5, proto))));
}

}  // namespace looptap::plugins
