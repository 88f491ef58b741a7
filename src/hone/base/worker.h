#pragma once

#include <sys/types.h>

#include <string>
#include <utility>
#include <vector>

#include "hone/base/error.h"

namespace hone {

// A child process that answers each line with a line, over its file descriptor 3. What it prints
// goes to standard error, and it is killed with this object.
class Worker {
 public:
  // The child has ended, or did not answer in time. It cannot be asked again.
  class Lost : public Error {
   public:
    using Error::Error;
  };

  // The first argument is looked up in PATH; no shell is involved. One that cannot be started is
  // an InputError. It gets the `variables` that this process lacks besides.
  explicit Worker(const std::vector<std::string>& arguments,
                  const std::vector<std::pair<std::string, std::string>>& variables = {});
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // With `ends_at_signal`, one that StopSignals has received ends the wait too.
  std::string ask(std::string line, double seconds, bool ends_at_signal = true);

 private:
  // Kills the child and says how it ended.
  std::string end();

  pid_t child_ = -1;
  int socket_ = -1;
};

}  // namespace hone
