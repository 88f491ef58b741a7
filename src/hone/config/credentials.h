#pragma once

#include "hone/config/fields.h"

// A config is copied into the run's folder and a job's manifest, so it may hold no credential.
namespace hone::config {

// Whether the name of a variable or an argument says that it holds one, as HF_TOKEN does.
bool names_a_secret(std::string_view name);

// The key is `name`.
void refuse_login_in(const std::string& url, const Written& written);

// At any depth of a constructor's keywords.
void refuse_credentials(const RawJson& arguments, const char* key, const Written& written);

// In the keywords and maps of `FILE.py:FUNCTION(...)`. Any other path passes.
void refuse_credentials_in_call(std::string_view path, const char* key, const Written& written);

}  // namespace hone::config
