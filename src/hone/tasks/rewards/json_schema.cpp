#include "hone/base/hash.h"
#include "hone/base/python_helper.h"
#include "hone/tasks/rewards/reward.h"

namespace hone::tasks {
namespace {

constexpr const char* kSchemaScript =
#include "hone/tasks/rewards/json_schema.py.inc"
    ;

class SchemaReward final : public Reward {
 public:
  SchemaReward(const std::string& path, const RewardSetup& setup)
      : Reward("json_schema", "json_schema"),
        path_(path),
        schema_(read_json_object(path)),
        setup_(setup) {
    check(Json::array());
  }

  std::vector<Score> score(std::span<const Sample> samples, int64_t /*step*/) override {
    Json texts = Json::array();
    for (const Sample& sample : samples) texts.push_back(setup_.answer_in(sample));
    try {
      return read_scores(check(texts), samples.size());
    } catch (const Error& error) {
      throw RewardFailure("{}", error.what());
    }
  }

  Json files() override { return {{"", hash_content(MappedFile(path_))}}; }

 private:
  Json check(const Json& texts) {
    constexpr double kSeconds = 600;
    return validator_.ask({{"schema", schema_}, {"texts", texts}}, path_, kSeconds);
  }

  std::string path_;
  Json schema_;
  RewardSetup setup_;
  PythonHelper validator_{kSchemaScript, "jsonschema"};
};

}  // namespace

std::unique_ptr<Reward> make_schema_reward(const config::Reward& keys, const RewardSetup& setup) {
  return std::make_unique<SchemaReward>(keys.schema.value(), setup);
}

}  // namespace hone::tasks
