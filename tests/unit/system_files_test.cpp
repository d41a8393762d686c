// Units and container limits, from files that the test writes. test_counters.py uses the real ones.
#include <fstream>

#include "profilers/sys_prof/counters.hpp"
#include "support/sandbox.hpp"
#include "support/system/cgroup.hpp"
#include "support/system/core_time.hpp"

namespace test {
namespace {

using looptap::Counters;

void put(const Sandbox& root, const std::string& name, const std::string& text) {
  std::filesystem::create_directories((root.folder() / name).parent_path());
  std::ofstream(root.folder() / name) << text;
}

/// Makes the global locale one that writes 1 234,5, as French does.
class FrenchNumbers {
 public:
  FrenchNumbers() = default;
  FrenchNumbers(const FrenchNumbers&) = delete;
  FrenchNumbers& operator=(const FrenchNumbers&) = delete;
  ~FrenchNumbers() { std::locale::global(before_); }

 private:
  struct Marks : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return ' '; }
    std::string do_grouping() const override { return "\3"; }
  };
  std::locale before_ = std::locale::global(std::locale(std::locale::classic(), new Marks));
};

Json by_name(const Counters& counters) {
  Json all = Json::object();
  for (const auto& counter : counters) {
    const looptap::Args series(counter.series.data(), counter.series.size());
    for (const looptap_arg& arg : series)
      all[counter.name][arg.name] = series.number(arg.name).value_or(-1);
  }
  return all;
}

Json limits(const Sandbox& root) {
  const looptap::Cgroup cgroup(root.folder());
  Counters counters;
  read_cpu_limit(cgroup, counters);
  read_memory_limit(cgroup, counters);
  return by_name(counters);
}

TEST_CASE("a container's room is what all its processes leave, with the caches that can go") {
  const Sandbox root;
  SUBCASE("cgroup v2, where the larger limit has less room") {
    put(root, "proc/self/cgroup", "0::/job/task\n");
    put(root, "sys/fs/cgroup/job/task/memory.max", "6000\n");
    put(root, "sys/fs/cgroup/job/task/memory.current", "1000\n");
    put(root, "sys/fs/cgroup/job/memory.max", "8000\n");
    put(root, "sys/fs/cgroup/job/memory.current", "7900\n");
    put(root, "sys/fs/cgroup/job/memory.stat",
        "anon 3000\nfile 4800\nshmem 4000\ninactive_file 500\nactive_file 300\n"
        "slab_reclaimable 100\n");
  }
  SUBCASE("cgroup v1") {
    put(root, "proc/self/cgroup", "4:memory:/\n");
    put(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "8000\n");
    put(root, "sys/fs/cgroup/memory/memory.usage_in_bytes", "7900\n");
    put(root, "sys/fs/cgroup/memory/memory.stat",
        "inactive_file 1\nactive_file 2\ntotal_cache 4900\ntotal_shmem 4000\n"
        "total_inactive_file 600\ntotal_active_file 300\n");
  }
  using looptap::Cgroup;
  const Cgroup::Room room = Cgroup(root.folder()).memory_room().value_or(Cgroup::Room{});
  CHECK(room.free == 1000);
  CHECK(room.limit == 8000);
}

TEST_CASE("a container's spare tasks are the fewest that any level leaves") {
  const Sandbox root;
  std::string top = "sys/fs/cgroup/";
  SUBCASE("cgroup v2") { put(root, "proc/self/cgroup", "0::/job/task\n"); }
  SUBCASE("cgroup v1") {
    put(root, "proc/self/cgroup", "5:pids:/job/task\n");
    top += "pids/";
  }
  put(root, top + "job/task/pids.max", "max\n");
  CHECK(!looptap::Cgroup(root.folder()).spare_tasks());
  put(root, top + "job/pids.max", "100\n");
  put(root, top + "job/pids.current", "93\n");
  CHECK(looptap::Cgroup(root.folder()).spare_tasks() == 7);
}

TEST_CASE("times on the cores are read right where the locale groups digits with spaces") {
  const FrenchNumbers locale;
  const Sandbox root;
  put(root, "proc/self/task/7/schedstat", "123456 789 5\n");
  const auto thread = looptap::CoreTime::of(7, root.folder());
  CHECK((thread.running == 123'456 && thread.waiting == 789));
  put(root, "proc/stat", "cpu  100 0 100 500 200 0 0 100 0 0\ncpu0 1\ncpu1 1\nintr 5\n");
  const auto machine = looptap::MachineTime::read(root.folder());
  CHECK((machine.total == 1000 && machine.busy == 300 && machine.stolen == 100 &&
         machine.cores == 2));
}

TEST_CASE("a container's limits") {
  const FrenchNumbers locale;
  const Sandbox root;
  Json expected{{"container/cpu", {{"limit_cores", 1.5}, {"throttled_seconds", 2}}},
                {"container/memory", {{"limit_gb", 4}, {"used_gb", 1}}}};
  SUBCASE("cgroup v2, with the limits on a parent") {
    put(root, "proc/self/cgroup", "0::/job/task\n");
    put(root, "sys/fs/cgroup/job/task/memory.max", "max\n");
    put(root, "sys/fs/cgroup/job/task/cpu.max", "400000 100000\n");
    put(root, "sys/fs/cgroup/job/cpu.max", "150000 100000\n");
    put(root, "sys/fs/cgroup/job/cpu.stat", "nr_throttled 9\nthrottled_usec 2000000\n");
    put(root, "sys/fs/cgroup/job/memory.max", "4294967296\n");
    put(root, "sys/fs/cgroup/job/memory.current", "1073741824\n");
  }
  SUBCASE("cgroup v1, with the container's group mounted at the top") {
    put(root, "proc/self/cgroup", "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n");
    put(root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "150000\n");
    put(root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put(root, "sys/fs/cgroup/cpu,cpuacct/cpu.stat", "throttled_time 2000000000\n");
    put(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "4294967296\n");
    put(root, "sys/fs/cgroup/memory/memory.usage_in_bytes", "1073741824\n");
  }
  SUBCASE("no limit") {
    put(root, "proc/self/cgroup", "4:memory:/\n1:cpu:/\n");
    put(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    put(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    expected = Json::object();
  }
  CHECK(limits(root) == expected);
}

TEST_CASE("/proc's figures come out in the units that their names say") {
  const FrenchNumbers locale;
  const Sandbox root;
  put(root, "proc/meminfo",
      "MemTotal: 8388608 kB\nMemFree: 1 kB\nMemAvailable: 6291456 kB\n"
      "SwapTotal: 2097152 kB\nSwapFree: 1572864 kB\n");
  put(root, "proc/diskstats",
      " 8 0 sda 10 0 100 7 20 0 200 9 0 11 0\n 7 0 loop0 0 0 0 0 0 0 0 0 0 0 0\n");
  put(root, "proc/net/dev",
      "Inter-| Receive\n face |bytes\n  eth0:2048 1 0 0 0 0 0 0 4096 1 0 0\n");
  put(root, "proc/stat", "cpu  100 0 100 700 100 0 0 0 0 0\n");
  looptap::Proc proc(root.folder());
  Counters counters;
  proc.read_cpu(counters);
  put(root, "proc/stat", "cpu  120 0 105 770 105 0 0 0 0 0\n");
  proc.read_cpu(counters);
  proc.read_memory(counters);
  proc.read_disks(counters);
  proc.read_network(counters);

  Json got = by_name(counters);
  CHECK(got["cpu"]["cpu_percent"] == 25);
  CHECK(got["memory/virtual"] == Json{{"used_gb", 2}, {"available_gb", 6}});
  CHECK(got["memory/swap"] == Json{{"used_gb", 0.5}, {"free_gb", 1.5}});
  CHECK(got["disk/sda/read_bytes"]["read_bytes"] == 51200);
  CHECK(got["disk/sda/write_count"]["write_count"] == 20);
  CHECK(got["disk/sda/busy_time"]["busy_time"] == 11);
  CHECK_FALSE(got.contains("disk/loop0/read_bytes"));
  CHECK(got["network/eth0/kb_recv"]["kb_recv"] == 2);
  CHECK(got["network/eth0/kb_sent"]["kb_sent"] == 4);
}

TEST_CASE("the program's locale changes neither a file's name nor the meeting of ranks") {
  const FrenchNumbers locale;
  const Sandbox box;
  looptap::Run run(
      box.config("profiler: {prof_schedule: always, prof_trace_handlers: "
                 "[json: {filename: 'r{rank}-{sample:L}.json', merged_trace_filename: null}]}"),
      {.ranks = looptap::Ranks{0, 2, 0, 2, 0},
       .meet = [](const std::string& own, const looptap::Ranks&) { return own; }});
  run.step().count(12345);
  run.close();
  CHECK(box.files("r/traces") == Names{"r0-12345.json"});
}

}  // namespace
}  // namespace test
