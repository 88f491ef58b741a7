#include <aws/core/utils/stream/PreallocatedStreamBuf.h>
#include <aws/s3/S3Client.h>
#include <aws/s3/model/AbortMultipartUploadRequest.h>
#include <aws/s3/model/CompleteMultipartUploadRequest.h>
#include <aws/s3/model/CreateMultipartUploadRequest.h>
#include <aws/s3/model/DeleteObjectRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>
#include <aws/s3/model/PutObjectRequest.h>
#include <aws/s3/model/UploadPartRequest.h>

#include "hone/base/base64.h"
#include "hone/hub/digests.h"
#include "hone/hub/source.h"
#include "hone/hub/stores/s3/settings.h"

namespace hone::hub {
namespace {

namespace s3 = Aws::S3::Model;

// One request may carry 5 GiB, but a part that fails is all that is sent again.
constexpr size_t kPartBytes = size_t{64} << 20;

std::string unquoted(std::string etag) {
  std::erase(etag, '"');
  return etag;
}

template <class Request>
Request replacing(Request request, const std::string& version) {
  version.empty() ? request.SetIfNoneMatch("*") : request.SetIfMatch('"' + version + '"');
  return request;
}

// Only the error's code is kept: the rest may quote the key and the signature.
Response response_of(const Aws::S3::S3Error& error) {
  Response response{.status = std::max(static_cast<int>(error.GetResponseCode()), 0),
                    .headers = error.GetResponseHeaders(),
                    .error_text = error.GetExceptionName().substr(0, 60)};
  if (response.status == 0) {
    response.failure = "no connection";
    response.hopeless = error.GetMessage().find("certificate") != std::string::npos;
    if (response.hopeless) response.failure += " (SSL_CERT_FILE names the certificates to trust)";
  } else if (response.status < 300 || (response.status == 400 && error.ShouldRetry()) ||
             response.error_text == "ExpiredToken") {
    response.failure = "the request failed on its way " + response.error_text;
  }
  return response;
}

class S3 final : public Bucket {
 public:
  explicit S3(std::string bucket) : bucket_(std::move(bucket)) { connect(); }

  std::string identity() const override {
    const std::string origin =
        settings_.endpoint ? HttpClient(*settings_.endpoint, {}).origin() : "";
    return fmt::format("{} {}", label(""), origin);
  }

  Objects list(const std::string& prefix) override {
    Objects objects;
    auto request = s3::ListObjectsV2Request().WithBucket(bucket_).WithPrefix(prefix);
    while (true) {
      const auto page = call(prefix, [&] { return client_->ListObjectsV2(request); });
      for (const s3::Object& entry : page.GetContents())
        objects[entry.GetKey()] = {entry.GetSize(), unquoted(entry.GetETag())};
      if (!page.GetIsTruncated()) return objects;
      const std::string& next = page.GetNextContinuationToken();
      if (next.empty() || next == request.GetContinuationToken())
        throw NetworkError("{}: the listing does not move on", label(prefix));
      request.SetContinuationToken(next);
    }
  }

  // Through a signed address, so that it resumes and shows its progress as every download does.
  void get(const std::string& name, const Object& object, const fs::path& destination) override {
    constexpr uint64_t kSecondsValid = uint64_t{12} * 3600;
    const std::string url = client_->GeneratePresignedUrl(
        bucket_, name, Aws::Http::HttpMethod::HTTP_GET, kSecondsValid);
    if (!downloads_) downloads_.emplace(url, Credentials{.are_private = settings_.are_private});
    RemoteFile file{label(name), {url, kStoreTimeout}, object.size};
    file.is_intact = [&](const MappedFile& content, const Response& /*last*/) {
      return has_etag(name, content, object.version);
    };
    file.on_refusal = [&](const Response& response) {
      throw_if_refused(name, {.status = response.status});
    };
    download(*downloads_, file, destination);
  }

  std::optional<std::string> put(const std::string& name, const MappedFile& content,
                                 const std::string& replaced) override {
    try {
      if (content.bytes().size() > kPartBytes) return put_in_parts(name, content, replaced);
      auto request = replacing(naming<s3::PutObjectRequest>(name), replaced);
      return unquoted(send(request, content.bytes(), content, &Aws::S3::S3Client::PutObject));
    } catch (const OtherVersion&) {
      return std::nullopt;
    }
  }

  void remove(const std::string& name) override {
    try {
      call(name, [&] { return client_->DeleteObject(naming<s3::DeleteObjectRequest>(name)); });
    } catch (const OtherVersion&) {
      return;
    }
  }

 private:
  // Or none.
  struct OtherVersion : NetworkError {
    using NetworkError::NetworkError;
  };

  std::string label(const std::string& name) const {
    return fmt::format("s3://{}/{}", bucket_, name);
  }

  template <class Request>
  Request naming(const std::string& name) const {
    return Request().WithBucket(bucket_).WithKey(name);
  }

  void connect() {
    client_ =
        std::make_unique<Aws::S3::S3Client>(settings_.credentials, nullptr, settings_.for_client());
  }

  template <class Send>
  auto call(const std::string& name, const Send& attempt)
      -> std::decay_t<decltype(attempt().GetResult())> {
    bool has_moved = false;
    for (Retries retries(label(name));;) {
      if (!settings_.is_anonymous && settings_.credentials->GetAWSCredentials().IsEmpty()) {
        retries.wait_after({.failure = "the credentials cannot be renewed"});
        continue;
      }
      auto outcome = attempt();
      if (outcome.IsSuccess()) return outcome.GetResultWithOwnership();
      const Response response = response_of(outcome.GetError());
      const std::string region = response.header("x-amz-bucket-region");
      if (!region.empty() && region != settings_.region && !std::exchange(has_moved, true)) {
        settings_.region = region;
        connect();
        continue;
      }
      throw_if_refused(name, response);
      // If-Match on an object that is gone gives 404, and a race between two writes 409.
      if (response.status == 412 || response.status == 409 || response.status == 404)
        throw OtherVersion("{}: {}", label(name), response.problem());
      if (!response.worth_retrying())
        throw NetworkError("{}: {} {}", label(name), response.problem(), response.error_text);
      retries.wait_after(response);
    }
  }

  void throw_if_refused(const std::string& name, const Response& response) const {
    if (response.error_text == "NoSuchBucket")
      throw InputError("s3://{}: no such bucket; check its name", bucket_);
    if (response.status != 401 && response.status != 403) return;
    throw InputError("{}: S3 refuses ({}); {}", label(name),
                     response.error_text.empty() ? response.problem() : response.error_text,
                     settings_.is_anonymous
                         ? "no credentials were found, so run `aws sso login`, or set AWS_PROFILE "
                           "or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                         : "use credentials that may use it; `aws sts get-caller-identity` shows "
                           "whose these are");
  }

  // Gives the ETag.
  template <class Request, class Operation>
  std::string send(Request& request, std::string_view bytes, const MappedFile& content,
                   Operation operation) {
    request.SetContentMD5(to_base64(digest(Algorithm::kMd5, bytes)));
    request.SetContentLength(std::ssize(bytes));
    const auto result = call(request.GetKey(), [&] {
      // It is only read.
      Aws::Utils::Stream::PreallocatedStreamBuf buffer(
          reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data())), bytes.size());
      request.SetBody(std::make_shared<Aws::IOStream>(&buffer));
      return (*client_.*operation)(request);
    });
    content.evict(bytes);
    return result.GetETag();
  }

  std::string put_in_parts(const std::string& name, const MappedFile& content,
                           const std::string& replaced) {
    const std::string_view bytes = content.bytes();
    const std::string id =
        call(name, [&] {
          return client_->CreateMultipartUpload(naming<s3::CreateMultipartUploadRequest>(name));
        }).GetUploadId();
    try {
      const size_t part_bytes = std::max(kPartBytes, bytes.size() / 9999);  // S3 takes 10,000.
      s3::CompletedMultipartUpload parts;
      for (size_t at = 0; at < bytes.size(); at += part_bytes) {
        const int number = static_cast<int>(at / part_bytes) + 1;
        auto part = naming<s3::UploadPartRequest>(name).WithUploadId(id).WithPartNumber(number);
        parts.AddParts(s3::CompletedPart().WithPartNumber(number).WithETag(
            send(part, bytes.substr(at, part_bytes), content, &Aws::S3::S3Client::UploadPart)));
        BackgroundWork::note_progress();
      }
      const auto order = replacing(
          naming<s3::CompleteMultipartUploadRequest>(name).WithUploadId(id).WithMultipartUpload(
              parts),
          replaced);
      return unquoted(
          call(name, [&] { return client_->CompleteMultipartUpload(order); }).GetETag());
    } catch (const Error&) {
      // The parts would be billed for until they are dropped.
      client_->AbortMultipartUpload(naming<s3::AbortMultipartUploadRequest>(name).WithUploadId(id));
      throw;
    }
  }

  // An ETag is the content's MD5, or that of its parts' MD5s followed by their number. Under a
  // customer's or KMS key it is neither, and only the size can be checked.
  bool has_etag(const std::string& name, const MappedFile& content, const std::string& etag) {
    const std::string_view bytes = content.bytes();
    const std::string hash = etag.substr(0, etag.find('-'));
    if (!is_hex(hash, 32)) return true;
    if (hash == etag && to_hex(digest(Algorithm::kMd5, bytes, &content)) == hash) return true;

    auto request = naming<s3::HeadObjectRequest>(name);
    if (hash != etag) request.SetPartNumber(1);
    const auto first = client_->HeadObject(request);
    const s3::ServerSideEncryption key = first.GetResult().GetServerSideEncryption();
    if (key == s3::ServerSideEncryption::aws_kms || key == s3::ServerSideEncryption::aws_kms_dsse)
      return true;
    if (hash == etag) return false;
    const size_t part = first.IsSuccess() ? first.GetResult().GetContentLength() : 0;
    if (part == 0 || etag != fmt::format("{}-{}", hash, (bytes.size() + part - 1) / part))
      return true;
    std::string parts;
    for (size_t at = 0; at < bytes.size(); at += part) {
      parts += digest(Algorithm::kMd5, bytes.substr(at, part), &content);
    }
    return to_hex(digest(Algorithm::kMd5, parts)) == hash;
  }

  std::string bucket_;
  AwsSettings settings_ = AwsSettings::from_environment();
  std::unique_ptr<Aws::S3::S3Client> client_;
  std::optional<HttpClient> downloads_;
};

}  // namespace

Bucket* hone_open_s3(const std::string& bucket) { return new S3(bucket); }

}  // namespace hone::hub
