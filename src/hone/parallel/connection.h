#pragma once

#include <memory>
#include <string>

#include "hone/base/error.h"
#include "hone/base/json.h"

namespace hone::parallel {

// Another process has gone, or the way to it.
class CutOff : public Error {
 public:
  using Error::Error;
};

// A TCP connection between two processes that have proved to each other that they know a secret.
// The secret never travels. The messages are not encrypted.
class Connection {
 public:
  explicit Connection(int socket);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  // It tries until someone answers there. An InputError if that one has another secret.
  static std::unique_ptr<Connection> open(const std::string& address, int port,
                                          const std::string& secret);
  // The listening side's part. A stranger makes it throw CutOff, at the latest after a few seconds.
  void admit(const std::string& secret);

  // Both throw CutOff.
  void send(const Json& message);
  Json receive();
  // From any thread.
  void cut() const;

 private:
  bool prove(const std::string& secret);
  void write(std::string_view bytes) const;
  std::string read(size_t count, bool is_in_greeting = false) const;

  int socket_;
};

}  // namespace hone::parallel
