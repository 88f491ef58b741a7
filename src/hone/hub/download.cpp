#include "hone/hub/download.h"

#include <algorithm>
#include <vector>

#include "hone/base/log.h"
#include "hone/base/stopwatch.h"
#include "hone/base/strings.h"
#include "hone/hub/retries.h"

namespace hone::hub {
namespace {

class Progress {
 public:
  Progress(const RemoteFile& file, int64_t start) : file_(file), start_(start) {
    constexpr int64_t kWorthALine = 1 << 20;
    if (file.size.value_or(0) < kWorthALine || BackgroundWork::current() != nullptr) return;
    log::info("downloading {} ({}{})", file.label, format_bytes(*file.size),
              start > 0 ? ", resuming at " + format_bytes(start) : "");
  }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (shown_at_ > 0) log::clear_bar();
  }

  void show(int64_t bytes) {
    if (const auto* background = BackgroundWork::current()) {
      if (background->stop.stop_requested()) throw Unreachable("{}: no longer needed", file_.label);
      return;
    }
    const double now = watch_.seconds();
    if (now - shown_at_ < (on_terminal_ ? 0.1 : 10)) return;
    shown_at_ = now;
    const int64_t total = std::max({file_.size.value_or(0), bytes, int64_t{1}});
    const double rate = std::max(1.0, static_cast<double>(bytes - start_) / now);
    const std::string details = fmt::format(
        "{} of {}, {}/s, {} left", format_bytes(bytes), format_bytes(total),
        format_bytes(static_cast<int64_t>(rate)), format_duration((total - bytes) / rate));
    if (on_terminal_) {
      log::show_bar("download", static_cast<double>(bytes) / total, details);
    } else {
      log::info("{}: {}", file_.label, details);
    }
  }

 private:
  const RemoteFile& file_;
  int64_t start_;
  bool on_terminal_ = log::on_terminal();
  Stopwatch watch_;
  double shown_at_ = 0;
};

class Download {
 public:
  Download(HttpClient& client, const RemoteFile& file, const fs::path& partial)
      : client_(client),
        file_(file),
        partial_(partial),
        output_(partial, File::Mode::kAppend),
        bytes_(static_cast<int64_t>(fs::file_size(partial))),
        progress_(file, bytes_) {}

  void run() {
    check_space();
    Retries retries(file_.label);
    int64_t furthest = bytes_;
    bool was_damaged = false;
    while (true) {
      const Response response = bytes_ < file_.size.value_or(INT64_MAX) ? receive() : Response{200};
      if (response.ok() && bytes_ >= file_.size.value_or(0)) {
        if (bytes_ == file_.size.value_or(bytes_) &&
            file_.is_intact(MappedFile(partial_), response))
          break;
        start_over();
        if (was_damaged)
          throw NetworkError("{}: the download does not match its hash", file_.label);
        log::warn("{}: the download does not match its hash; starting over", file_.label);
        was_damaged = true;
        continue;
      }
      if (bytes_ > furthest) retries.note_progress();
      furthest = std::max(furthest, bytes_);
      retries.wait_after(response.ok() ? Response{.failure = "the file ended early"} : response);
    }
    output_.sync();
  }

 private:
  void check_space() const {
    std::error_code unknown;
    const uintmax_t room = fs::space(partial_, unknown).available;
    const int64_t needed = file_.size.value_or(0) - bytes_;
    // Some network file systems always report no room.
    if (!unknown && room > 0 && std::cmp_greater(needed, room)) {
      throw Error(
          "{}: needs {}, but {} has {} free; free some space, or move the cache with HF_HOME and "
          "HONE_CACHE",
          file_.label, format_bytes(needed), partial_.parent_path().string(),
          format_bytes(static_cast<int64_t>(room)));
    }
  }

  void start_over() {
    output_ = File(partial_);
    bytes_ = 0;
  }

  Response receive() {
    const int64_t from = bytes_;
    bool is_first = true;
    const auto on_body = [&](const Response& response, std::string_view piece) {
      // A server that ignores the range sends the file from its start.
      if (std::exchange(is_first, false) && response.status != 206) start_over();
      if (bytes_ + std::ssize(piece) > file_.size.value_or(INT64_MAX)) {
        start_over();
        throw NetworkError("{}: the server sent more bytes than the file has", file_.label);
      }
      output_.write(piece);
      bytes_ += std::ssize(piece);
      progress_.show(bytes_);
    };
    Request request = file_.request;
    request.from = from;
    request.on_body = on_body;
    Response response = client_.send(request);
    if (response.status == 416 && from > 0) {
      start_over();
      response.failure = "the server cannot resume";
    } else if (response.status >= 400 && file_.on_refusal) {
      file_.on_refusal(response);
    }
    return response;
  }

  HttpClient& client_;
  const RemoteFile& file_;
  fs::path partial_;
  File output_;
  int64_t bytes_;
  Progress progress_;
};

}  // namespace

void download(HttpClient& client, const RemoteFile& file, const fs::path& destination) {
  make_folders(destination.parent_path());
  const fs::path partial = destination.string() + ".incomplete";
  Download(client, file, partial).run();
  fs::rename(partial, destination);
}

}  // namespace hone::hub
