#include <nlohmann/json.hpp>

#include <cmath>
#include <string>
#include <vector>

#include "hone/base/hash.h"
#include "hone/base/json.h"
#include "hone/base/os/machine.h"
#include "hone/base/random.h"
#include "hone/base/strings.h"
#include "support/support.h"

namespace hone {
namespace {

using testing::refuses;
using testing::TempFolder;

TEST(Files, AStagedFolderAppearsOnlyOnCommit) {
  const TempFolder temp;
  {
    const StagedFolder abandoned(temp.path() / "out");
    write_file_atomically(abandoned.path() / "a", "1");
  }
  EXPECT_TRUE(fs::is_empty(temp.path()));
  StagedFolder staged(temp.path() / "out/");
  write_file_atomically(staged.path() / "a", "2");
  EXPECT_FALSE(fs::exists(temp.path() / "out"));
  staged.commit();
  EXPECT_EQ(read_file(temp.path() / "out/a"), "2");
}

TEST(Files, OneHolderOfALock) {
  const TempFolder temp;
  File second(temp.path() / "lock");
  {
    File first(temp.path() / "lock");
    ASSERT_TRUE(first.try_lock());
    EXPECT_FALSE(second.try_lock());
  }
  EXPECT_TRUE(second.try_lock());
}

TEST(Files, BadPathsAreNamed) {
  const TempFolder temp;
  EXPECT_THAT([&] { read_file(temp.path() / "absent"); }, refuses("absent", "no such file"));
  EXPECT_THAT([&] { read_file(temp.path()); }, refuses("folder", "name a file"));
  EXPECT_THAT([&] { read_file(temp.write("big", "12345"), 4); }, refuses("big", "limit"));
}

TEST(Json, SkipsAByteOrderMarkAndLimitsNesting) {
  EXPECT_EQ(parse_json("\xEF\xBB\xBF{\"a\": 1}", "x")["a"], 1);
  EXPECT_THAT([] { parse_json(std::string(100000, '['), "x.json"); }, refuses("x.json", "nested"));
}

TEST(Json, HalfACharacterBecomesTheReplacementCharacter) {
  EXPECT_EQ(dump_json("\xE6\xAD"), "\"\xEF\xBF\xBD\"");
}

TEST(Hasher, GivesThePublishedDigestOfNothing) {
  EXPECT_EQ(Hasher().hex(), "99aa06d3014798d86001c324468d497f");
  EXPECT_EQ(Hasher().add("ab").add("c").hex(), Hasher().add("abc").hex());
}

TEST(Random, SeedZeroIsSplitMix64) {
  EXPECT_EQ(Random(0).bits(0), 0xe220a8397b1dcdafU);
  EXPECT_EQ(Random(0).bits(1), 0x6e789e6aa1b965f4U);
}

TEST(Random, NormalValuesHaveUnitVariance) {
  const Random stream = Random(3).fork("init");
  constexpr int kCount = 100000;
  double sum = 0;
  double squares = 0;
  for (int i = 0; i < kCount; ++i) {
    sum += stream.normal(i);
    squares += std::pow(stream.normal(i), 2);
  }
  EXPECT_NEAR(sum / kCount, 0, 0.01);
  EXPECT_NEAR(squares / kCount, 1, 0.02);
}

TEST(Strings, NearestFindsSlipsOnly) {
  const std::vector<std::string> keys = {"learning_rate", "eps"};
  EXPECT_EQ(nearest("Learnign_rate", keys), "learning_rate");
  EXPECT_EQ(nearest("momentum", keys), std::nullopt);
}

TEST(Machine, TheTightestCgroupLimitWins) {
  const TempFolder root;
  const SystemFolders system{root.path() / "proc", root.path() / "sys"};
  const int all = usable_cores(system);
  root.write("proc/self/cgroup", "0::/pod/job\n");
  root.write("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/pod/job/memory.max", "max\n");
  EXPECT_EQ(usable_cores(system), all);
  root.write("sys/fs/cgroup/pod/cpu.max", "100000 100000\n");
  root.write("sys/fs/cgroup/pod/memory.max", "1048576\n");
  EXPECT_EQ(usable_cores(system), 1);
  EXPECT_EQ(usable_memory(system), 1048576);
}

TEST(Machine, ReadsVersionOneCgroups) {
  const TempFolder root;
  root.write("proc/self/cgroup", "4:cpu,cpuacct:/job\n3:memory:/job\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "100000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "4096\n");
  const SystemFolders system{root.path() / "proc", root.path() / "sys"};
  EXPECT_EQ(usable_cores(system), 1);
  EXPECT_EQ(usable_memory(system), 4096);
}

}  // namespace
}  // namespace hone
