#include "hone/base/python_helper.h"
#include "hone/data/readers/formats.h"

namespace hone::data {
namespace {

constexpr const char* kScript =
#include "hone/data/readers/records.py.inc"
    ;

class RecordReader final : public RowReader {
 public:
  RecordReader(fs::path path, RecordFormat format)
      : path_(std::move(path)),
        is_array_(format == RecordFormat::kArrayRecord),
        helper_(kScript, is_array_ ? "array-record protobuf" : "google-crc32c protobuf") {}

  bool next(Row& row) override {
    if (taken_ == rows_.size()) {
      rows_ = helper_.ask({{"path", path_.string()}, {"is_array", is_array_}},
                          locate(path_, count_ + 1));
      taken_ = 0;
    }
    if (rows_.empty()) return false;
    row = {std::move(rows_[taken_++]), ++count_};
    return true;
  }

 private:
  fs::path path_;
  bool is_array_;
  PythonHelper helper_;
  Json rows_ = Json::array();  // Of the last answer.
  size_t taken_ = 0;
  int64_t count_ = 0;
};

}  // namespace

std::unique_ptr<RowReader> open_records(const fs::path& path, RecordFormat format) {
  return std::make_unique<RecordReader>(path, format);
}

}  // namespace hone::data
