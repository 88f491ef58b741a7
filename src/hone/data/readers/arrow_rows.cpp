#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "hone/base/error.h"
#include "hone/data/readers/arrow_values.h"
#include "hone/data/readers/formats.h"

namespace hone::data {
namespace {

using Batch = std::shared_ptr<arrow::RecordBatch>;
using InputFile = std::shared_ptr<arrow::io::ReadableFile>;

void check(const arrow::Status& status) { require(status.ok(), "{}", status.message()); }

template <class Value>
Value checked(arrow::Result<Value> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

// A source of batches has schema() and next(), which gives null at the end.
class ParquetBatches {
 public:
  explicit ParquetBatches(const InputFile& input) {
    // Without these, a whole row group is held in memory.
    parquet::ReaderProperties bytes;
    bytes.enable_buffered_stream();
    bytes.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties values;
    values.set_pre_buffer(false);
    values.set_arrow_extensions_enabled(true);

    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(input, bytes));
    file_ = checked(builder.properties(values)->Build());
  }

  std::shared_ptr<arrow::Schema> schema() const {
    std::shared_ptr<arrow::Schema> schema;
    check(file_->GetSchema(&schema));
    return schema;
  }

  Batch next() {
    while (true) {
      if (Batch batch = group_ ? checked(group_->Next()) : nullptr) {
        rows_read_ += batch->num_rows();
        return batch;
      }
      if (next_group_ == file_->num_row_groups()) break;
      open_group(next_group_++);
    }
    const int64_t promised = file_->parquet_reader()->metadata()->num_rows();
    require(rows_read_ == promised, "its footer promises {} rows", promised);
    return nullptr;
  }

 private:
  void open_group(int index) {
    constexpr int64_t kBatchBytes = int64_t{4} << 20;
    constexpr int64_t kMaxBatchRows = 256;
    const auto group = file_->parquet_reader()->metadata()->RowGroup(index);
    const int64_t row_bytes = group->total_byte_size() / std::max<int64_t>(group->num_rows(), 1);
    file_->set_batch_size(
        std::clamp<int64_t>(kBatchBytes / std::max<int64_t>(row_bytes, 1), 1, kMaxBatchRows));
    group_ = checked(file_->GetRecordBatchReader(std::vector{index}));
  }

  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> group_;
  int next_group_ = 0;
  int64_t rows_read_ = 0;
};

// Arrow's file format, which is also Feather, or its stream format, which `datasets` saves.
class IpcBatches {
 public:
  explicit IpcBatches(InputFile input) : input_(std::move(input)) {
    auto options = arrow::ipc::IpcReadOptions::Defaults();
    options.use_threads = false;
    const bool is_file = checked(input_->Read(6))->ToString() == "ARROW1";
    check(input_->Seek(0));
    if (is_file) {
      file_ = checked(arrow::ipc::RecordBatchFileReader::Open(input_, options));
    } else {
      stream_ = checked(arrow::ipc::RecordBatchStreamReader::Open(input_, options));
    }
  }

  std::shared_ptr<arrow::Schema> schema() const {
    return file_ ? file_->schema() : stream_->schema();
  }

  Batch next() {
    if (file_) {
      const bool more = next_batch_ < file_->num_record_batches();
      return more ? checked(file_->ReadRecordBatch(next_batch_++)) : nullptr;
    }
    const int64_t before = checked(input_->Tell());
    if (Batch batch = checked(stream_->Next())) return batch;
    // Arrow would take a stream that was cut between two batches for a whole one.
    const int64_t after = checked(input_->Tell());
    require(after > before, "the stream has no end mark");
    require(after == checked(input_->GetSize()), "more bytes follow the stream's end mark");
    return nullptr;
  }

 private:
  InputFile input_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> file_;
  std::shared_ptr<arrow::RecordBatchReader> stream_;
  int next_batch_ = 0;
};

template <class Batches>
class BatchRows : public RowReader {
 public:
  BatchRows(const fs::path& path, std::string_view format) : name_(path.string()), format_(format) {
    located([&] {
      batches_ = std::make_unique<Batches>(checked(arrow::io::ReadableFile::Open(name_)));
      check_fields(batches_->schema()->fields());
    });
  }

  bool next(Row& row) override {
    if (!batches_) return false;
    ++line_;
    located([&] {
      if (find_row())
        row = {record_to_json(batch_->schema()->fields(), batch_->columns(), index_++), line_};
    });
    return batches_ != nullptr;
  }

 private:
  bool find_row() {
    while (!batch_ || index_ == batch_->num_rows()) {
      batch_ = batches_->next();
      index_ = 0;
      if (!batch_) {
        batches_.reset();
        return false;
      }
      check(batch_->ValidateFull());  // Nothing else checks offsets and UTF-8.
    }
    return true;
  }

  void located(const auto& action) const {
    const auto where = [&] { return line_ == 0 ? name_ : fmt::format("{}: row {}", name_, line_); };
    try {
      action();
    } catch (const InputError& error) {
      throw InputError("{}: {}", where(), error.what());
    } catch (const std::exception& error) {
      const std::string_view cause = error.what();
      throw InputError(
          "{}: the {} data{} is damaged or cut short: {:?}; download or write the "
          "file again",
          where(), format_, line_ == 0 ? "" : " from here on",
          cause.substr(0, std::min<size_t>(cause.find('\n'), 200)));
    }
  }

  std::string name_;
  std::string_view format_;
  std::unique_ptr<Batches> batches_;
  Batch batch_;
  int64_t index_ = 0;
  int64_t line_ = 0;
};

}  // namespace

void hone_open_parquet(const fs::path& path, std::unique_ptr<RowReader>& reader) {
  reader = std::make_unique<BatchRows<ParquetBatches>>(path, "Parquet");
}

void hone_open_arrow(const fs::path& path, std::unique_ptr<RowReader>& reader) {
  reader = std::make_unique<BatchRows<IpcBatches>>(path, "Arrow");
}

}  // namespace hone::data
