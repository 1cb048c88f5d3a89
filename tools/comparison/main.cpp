// Compares Unified Runtime adapters through Intel's loader. Run it through tools/head-to-head.
//
// Each contender (an adapter with its settings) has a process of its own, since the loader calls a lone adapter
// directly and settings are read once. The processes take turns, so that a busy moment does not favour one of them.
#include "cases.hpp"

#include <getopt.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <optional>
#include <utility>

namespace {

struct Options {
  unsigned threads = 2, rounds = 9;
  std::string only, folder;
  bool fastest = false, check = false;
};

class Contender {
public:
  using Variables = std::vector<std::pair<std::string, std::string>>;

  Contender(std::string name, std::string library, Variables variables)
      : name(std::move(name)), library(std::move(library)), variables(std::move(variables)) {}

  // Nothing if the worker failed; the next measurement then starts a new one.
  std::optional<Timing> measure(const std::vector<Case> &cases, size_t index) {
    if (worker == 0) start(cases);
    Timing timing{};
    if (send(channel, &index, sizeof index, MSG_NOSIGNAL) > 0 && recv(channel, &timing, sizeof timing, 0) > 0) {
      return timing;
    }
    stop();
    return std::nullopt;
  }

  void stop() {
    if (worker == 0) return;
    shutdown(channel, SHUT_RDWR);
    close(channel);
    waitpid(std::exchange(worker, 0), nullptr, 0);
  }

  std::string name;

private:
  void start(const std::vector<Case> &cases) {
    int ends[2];
    std::fflush(stdout);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0 || (worker = fork()) < 0) fail("cannot start a worker");
    channel = ends[worker == 0];
    close(ends[worker != 0]);
    if (worker == 0) serve(cases);
  }

  [[noreturn]] void serve(const std::vector<Case> &cases) const {
    setenv("UR_ADAPTERS_FORCE_LOAD", library.c_str(), 1);
    for (const auto &[variable, value] : variables) setenv(variable.c_str(), value.c_str(), 1);
    // The C and C++ libraries skip atomic instructions until a second thread exists, as one does under any real driver.
    std::thread([] {}).join();
    const ur_device_handle_t device = first_device();
    for (size_t index = 0; recv(channel, &index, sizeof index, 0) > 0;) {
      const Timing timing = cases[index].run(device);
      send(channel, &timing, sizeof timing, MSG_NOSIGNAL);
    }
    std::_Exit(0);
  }

  std::string library;
  Variables variables;
  pid_t worker = 0;
  int channel = -1;
};

// Intel's two adapters as they come, then both with the settings that favour these cases. Ours has its defaults.
std::vector<Contender> all_contenders(const std::string &folder) {
  const std::string v1 = folder + "/libur_adapter_level_zero.so.0", v2 = folder + "/libur_adapter_level_zero_v2.so.0";
  const std::pair<std::string, std::string> pool_everything = {
      "UR_L0_USM_ALLOCATOR", "1;64G;host:1G,256,2M;device:1G,256,2M;shared:4M,256,2M"};
  const Contender::Variables tuned_v1 = {pool_everything,
                                         {"UR_L0_USE_DRIVER_INORDER_LISTS", "1"},
                                         {"UR_L0_USE_COPY_ENGINE", "0"},
                                         {"UR_L0_BATCH_SIZE", "64"},
                                         {"UR_L0_USM_RESIDENT", "0x001"}};
  return {{"v1", v1, {}},
          {"v2", v2, {}},
          {"v1 tuned", v1, tuned_v1},
          {"v2 tuned", v2, {pool_everything}},
          {"zectx", folder + "/libur_adapter_zectx.so", {}}};
}

// Each contender's time for one case: the median of the rounds, or not a number if any round failed.
std::vector<double> compare(std::vector<Contender> &contenders, const std::vector<Case> &cases, size_t index,
                            const Options &options) {
  std::vector<std::vector<double>> samples(contenders.size());
  for (unsigned round = 0; round < options.rounds; ++round) {
    for (size_t turn = 0; turn < contenders.size(); ++turn) {
      const size_t who = (round + turn) % contenders.size();
      if (samples[who].size() < round) continue;
      if (const auto timing = contenders[who].measure(cases, index)) {
        samples[who].push_back(options.fastest ? timing->fastest : timing->mean);
      }
    }
  }
  std::vector<double> times;
  for (std::vector<double> &rounds : samples) {
    std::ranges::sort(rounds);
    times.push_back(rounds.size() < options.rounds ? NAN : rounds[options.fastest ? 0 : rounds.size() / 2]);
  }
  return times;
}

unsigned count_in(const char *text, const std::string &option) {
  char *end = nullptr;
  const long count = std::strtol(text, &end, 10);
  if (*end != 0 || count < 1 || count > 1024) fail(option + " takes a number from 1 to 1024, not '" + text + "'");
  return count;
}

Options parse(int count, char **arguments) {
  const option known[] = {{"threads", required_argument, nullptr, 't'}, {"rounds", required_argument, nullptr, 'r'},
                          {"only", required_argument, nullptr, 'o'},    {"fastest", no_argument, nullptr, 'f'},
                          {"check", no_argument, nullptr, 'c'},         {}};
  Options options;
  for (int letter = 0; (letter = getopt_long(count, arguments, "", known, nullptr)) != -1;) {
    if (letter == 't') options.threads = count_in(optarg, "--threads");
    if (letter == 'r') options.rounds = count_in(optarg, "--rounds");
    if (letter == 'o') options.only = optarg;
    if (letter == 'f') options.fastest = true;
    if (letter == 'c') options.check = true;
    if (letter == '?') fail("see --help");
  }
  if (optind + 1 != count) fail("unexpected argument; see --help");
  options.folder = arguments[optind];
  return options;
}

} // namespace

int main(int count, char **arguments) {
  const Options options = parse(count, arguments);
  const std::vector<Case> cases = all_cases(options.threads, options.folder);
  std::vector<Contender> contenders = all_contenders(options.folder);

  std::printf("Nanoseconds for each operation: the %s of %u interleaved rounds.\n"
              "Ratios are Intel's time over ours: with their defaults, and at their best, which the target is held to.\n"
              "%-44s",
              options.fastest ? "fastest step" : "median", options.rounds, "Case");
  for (const Contender &contender : contenders) std::printf("%12s", contender.name.c_str());
  std::printf("%10s%10s%8s\n", "Defaults", "Best", "Target");

  unsigned ran = 0, met = 0, failed = 0;
  for (size_t index = 0; index < cases.size(); ++index) {
    if (cases[index].name.find(options.only) == std::string::npos) continue;
    const std::vector<double> times = compare(contenders, cases, index, options);
    const double to_defaults = std::fmin(times[0], times[1]) / times.back();
    const double ratio = std::fmin(to_defaults, std::fmin(times[2], times[3]) / times.back());
    ++ran, met += ratio >= cases[index].target, failed += std::isnan(ratio);

    std::printf("%-44s", cases[index].name.c_str());
    for (const double time : times) std::isnan(time) ? std::printf("%12s", "failed") : std::printf("%12.1f", time);
    std::printf("%10.2f%10.2f%8.2f  %s\n", to_defaults, ratio, cases[index].target,
                ratio >= cases[index].target ? "met" : "MISSED");
    std::fflush(stdout);
  }
  for (Contender &contender : contenders) contender.stop();
  if (ran == 0) fail("no case has '" + options.only + "' in its name");
  std::printf("%u of %u targets met\n", met, ran);
  return failed > 0 || (options.check && met < ran);
}
