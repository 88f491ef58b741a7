#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <string>
#include <string_view>

#include "hone/base/error.h"
#include "hone/base/files.h"

namespace hone::testing {

// A fresh folder that is removed with this object.
class TempFolder {
 public:
  TempFolder() {
    std::string pattern = (fs::temp_directory_path() / "hone-test-XXXXXX").string();
    path_ = mkdtemp(pattern.data());
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

  fs::path write(const fs::path& name, std::string_view content) const {
    make_folders((path_ / name).parent_path());
    File(path_ / name).write(content);
    return path_ / name;
  }

 private:
  fs::path path_;
};

// EXPECT_THAT([&] { load(path); }, refuses("line 3", "missing quote"));
template <class... Parts>
auto refuses(const Parts&... parts) {
  return ::testing::ThrowsMessage<InputError>(::testing::AllOf(::testing::HasSubstr(parts)...));
}

}  // namespace hone::testing
