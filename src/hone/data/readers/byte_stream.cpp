#include "hone/data/readers/byte_stream.h"

#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <new>
#include <string_view>

namespace hone::data {
namespace {

constexpr size_t kBlockBytes = size_t{1} << 18;

// A mapped file that is read once, from start to end, and does not stay in memory.
class Blocks {
 public:
  explicit Blocks(const fs::path& path) : file_(path), rest_(file_.bytes()) {}

  std::string_view peek() const { return rest_.substr(0, kBlockBytes); }
  bool at_end() const { return rest_.empty(); }

  void advance(size_t count) {
    file_.evict(rest_.substr(0, count));
    rest_.remove_prefix(count);
  }

 private:
  MappedFile file_;
  std::string_view rest_;
};

class PlainStream : public ByteStream {
 public:
  explicit PlainStream(const fs::path& path) : input_(path) {}

  size_t read(std::span<char> buffer) override {
    const size_t count = input_.peek().copy(buffer.data(), buffer.size());
    input_.advance(count);
    return count;
  }

 private:
  Blocks input_;
};

class GzipStream : public ByteStream {
 public:
  explicit GzipStream(const fs::path& path) : input_(path) {
    constexpr int kGzipWrapper = 16;
    if (inflateInit2(&state_, MAX_WBITS + kGzipWrapper) != Z_OK) throw std::bad_alloc();
  }
  ~GzipStream() override { inflateEnd(&state_); }

  size_t read(std::span<char> buffer) override {
    state_.next_out = reinterpret_cast<Bytef*>(buffer.data());
    state_.avail_out = buffer.size();
    while (state_.avail_out == buffer.size() && (in_member_ || start_member())) {
      const std::string_view block = input_.peek();
      state_.next_in = reinterpret_cast<const Bytef*>(block.data());
      state_.avail_in = block.size();
      const int status = inflate(&state_, Z_NO_FLUSH);
      input_.advance(block.size() - state_.avail_in);
      if (status == Z_BUF_ERROR) throw DamagedStream("the gzip data is cut short");
      if (status != Z_OK && status != Z_STREAM_END) {
        throw DamagedStream("the gzip data is damaged ({})",
                            state_.msg != nullptr ? state_.msg : zError(status));
      }
      in_member_ = status != Z_STREAM_END;
    }
    return buffer.size() - state_.avail_out;
  }

 private:
  // Members may follow each other, with zeros between them and after the last.
  bool start_member() {
    while (input_.peek().starts_with('\0')) {
      input_.advance(std::min(input_.peek().find_first_not_of('\0'), input_.peek().size()));
    }
    inflateReset(&state_);
    return !input_.at_end();
  }

  Blocks input_;
  z_stream state_{};
  bool in_member_ = false;
};

class ZstdStream : public ByteStream {
 public:
  explicit ZstdStream(const fs::path& path) : input_(path), state_(ZSTD_createDCtx()) {
    if (state_ == nullptr) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(state_, ZSTD_d_windowLogMax, 31);  // As `zstd --long=31` needs.
  }
  ~ZstdStream() override { ZSTD_freeDCtx(state_); }

  size_t read(std::span<char> buffer) override {
    ZSTD_outBuffer out{buffer.data(), buffer.size(), 0};
    while (out.pos == 0 && (in_frame_ || !input_.at_end())) {
      const std::string_view block = input_.peek();
      ZSTD_inBuffer in{block.data(), block.size(), 0};
      const size_t status = ZSTD_decompressStream(state_, &out, &in);
      if (ZSTD_isError(status)) {
        throw DamagedStream("the zstd data is damaged ({})", ZSTD_getErrorName(status));
      }
      input_.advance(in.pos);
      in_frame_ = status != 0;
      if (in_frame_ && block.empty() && out.pos == 0) {
        throw DamagedStream("the zstd data is cut short");
      }
    }
    return out.pos;
  }

 private:
  Blocks input_;
  ZSTD_DCtx* state_;
  bool in_frame_ = false;
};

bool is_zstd(std::string_view head) {
  // pzstd starts with a skippable frame.
  const bool skippable = head.size() == 4 && (head[0] & 0xF0) == 0x50 && head.ends_with("*M\x18");
  return skippable || head == "\x28\xB5\x2F\xFD";
}

}  // namespace

std::unique_ptr<ByteStream> open_bytes(const fs::path& path) {
  const std::string head = read_head(path, 4);
  if (head.starts_with("\x1F\x8B")) return std::make_unique<GzipStream>(path);
  if (is_zstd(head)) return std::make_unique<ZstdStream>(path);
  return std::make_unique<PlainStream>(path);
}

std::string read_head(const fs::path& path, size_t max_bytes) {
  return std::string(MappedFile(path).bytes().substr(0, max_bytes));
}

}  // namespace hone::data
