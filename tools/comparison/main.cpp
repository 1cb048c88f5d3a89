// Compares Unified Runtime adapters through Intel's loader. Run it through tools/head-to-head.
//
// Each contender (an adapter with its settings) has a process of its own, since the loader calls a lone adapter
// directly and settings are read once. The processes take turns, so that a busy moment does not favour one of them,
// and in a new order each round, since a driver's threads go on spinning into the next turn.
#include "card_cases.hpp"

#include <getopt.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <numeric>
#include <optional>
#include <random>
#include <utility>

namespace {

// How much slower than the baseline a case may be.
constexpr double allowed_slowdown = 1.1;

struct Options {
  unsigned threads = 2, rounds = 15, runs = 1;
  std::vector<std::string> only;
  std::string folder, baseline;
  bool fastest = false, check = false, on_card = getenv("STAND_IN_GPU_CARD");
};

enum class Role { Default, Tuned, Bare, BareWithOffload, Baseline, Ours };

class Contender {
public:
  using Variables = std::vector<std::pair<std::string, std::string>>;

  Contender(std::string name, Role role, std::string library = {}, Variables variables = {})
      : name(std::move(name)), role(role), library(std::move(library)), variables(std::move(variables)) {}

  bool is_bare() const { return role == Role::Bare || role == Role::BareWithOffload; }

  bool takes_part_in(const Case &that) const {
    return is_bare() ? bool(that.run_bare) : !(that.against_v2_only && name.starts_with("v1"));
  }

  // Nothing if the worker failed or hung; the next measurement then starts a new one.
  std::optional<Timing> measure(const std::vector<Case> &cases, size_t index) {
    constexpr int limit_ms = 60'000;
    if (worker == 0) start(cases);
    Timing timing{};
    pollfd answer{channel, POLLIN, 0};
    if (send(channel, &index, sizeof index, MSG_NOSIGNAL) > 0 && poll(&answer, 1, limit_ms) > 0 &&
        recv(channel, &timing, sizeof timing, 0) > 0) {
      return timing;
    }
    stop();
    return std::nullopt;
  }

  void stop() {
    if (worker == 0) return;
    close(channel);
    kill(worker, SIGKILL);
    waitpid(std::exchange(worker, 0), nullptr, 0);
  }

  std::string name;
  Role role;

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
    prctl(PR_SET_PDEATHSIG, SIGKILL); // A worker that hangs would spin for ever.
    setenv("UR_ADAPTERS_FORCE_LOAD", library.c_str(), 1);
    for (const auto &[variable, value] : variables) setenv(variable.c_str(), value.c_str(), 1);
    // The C and C++ libraries skip atomic instructions until a second thread exists, as one does under any real driver.
    std::thread([] {}).join();
    const ur_device_handle_t device = is_bare() ? nullptr : first_device();
    for (size_t index = 0; recv(channel, &index, sizeof index, 0) > 0;) {
      const Case &that = cases[index];
      const Timing timing = is_bare() ? that.run_bare(role == Role::BareWithOffload) : that.run(device);
      send(channel, &timing, sizeof timing, MSG_NOSIGNAL);
    }
    std::_Exit(0);
  }

  std::string library;
  Variables variables;
  pid_t worker = 0;
  int channel = -1;
};

// Intel's two adapters as they come. Then on a card the floor, and otherwise both again with the settings that favour
// these cases. Ours has its defaults.
std::vector<Contender> all_contenders(const Options &options) {
  const std::string &folder = options.folder;
  const std::string v1 = folder + "/libur_adapter_level_zero.so.0", v2 = folder + "/libur_adapter_level_zero_v2.so.0";
  const std::pair<std::string, std::string> pool_everything = {
      "UR_L0_USM_ALLOCATOR", "1;64G;host:1G,256,2M;device:1G,256,2M;shared:4M,256,2M"};
  const Contender::Variables tuned_v1 = {pool_everything,
                                         {"UR_L0_USE_DRIVER_INORDER_LISTS", "1"},
                                         {"UR_L0_USE_COPY_ENGINE", "0"},
                                         {"UR_L0_BATCH_SIZE", "64"},
                                         {"UR_L0_USM_RESIDENT", "0x001"}};
  std::vector<Contender> all = {{"v1", Role::Default, v1}, {"v2", Role::Default, v2}};
  if (options.on_card) {
    all.insert(all.end(), {{"bare", Role::Bare}, {"offloaded", Role::BareWithOffload}});
  } else {
    all.insert(all.end(), {{"v1 tuned", Role::Tuned, v1, tuned_v1}, {"v2 tuned", Role::Tuned, v2, {pool_everything}}});
  }
  if (!options.baseline.empty()) all.push_back({"baseline", Role::Baseline, options.baseline});
  all.push_back({"zectx", Role::Ours, folder + "/libur_adapter_zectx.so"});
  return all;
}

using Rounds = std::vector<double>;

// Adds each contender's time for one case in each round of a run. It has none if it has failed or takes no part.
void compare(std::vector<Contender> &contenders, const std::vector<Case> &cases, size_t index, unsigned run,
             const Options &options, std::vector<Rounds> &samples) {
  const unsigned first = run * options.rounds, end = first + options.rounds;
  std::vector<size_t> order(contenders.size());
  std::iota(order.begin(), order.end(), 0);
  std::minstd_rand random(run * cases.size() + index + 1);
  for (unsigned round = first; round < end; ++round) {
    std::ranges::shuffle(order, random);
    for (const size_t who : order) {
      if (samples[who].size() < round || !contenders[who].takes_part_in(cases[index])) continue;
      if (const auto timing = contenders[who].measure(cases, index)) {
        samples[who].push_back(options.fastest ? timing->fastest : timing->mean);
      }
    }
  }
  for (Rounds &rounds : samples) {
    if (rounds.size() < end) rounds.clear();
  }
}

// The median or the fastest.
double typical(Rounds rounds, const Options &options) {
  std::ranges::sort(rounds);
  return rounds.empty() ? NAN : rounds[options.fastest ? 0 : rounds.size() / 2];
}

// The median of each round's own ratio, since a machine's speed can halve from one round to the next.
double typical_ratio(const Rounds &theirs, const Rounds &ours, const Options &options) {
  if (options.fastest || theirs.empty() || ours.empty()) return typical(theirs, options) / typical(ours, options);
  Rounds ratios(ours.size());
  std::ranges::transform(theirs, ours, ratios.begin(), std::divides());
  return typical(ratios, options);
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
                          {"check", no_argument, nullptr, 'c'},         {"baseline", required_argument, nullptr, 'b'},
                          {"runs", required_argument, nullptr, 'n'},    {}};
  Options options;
  for (int letter = 0; (letter = getopt_long(count, arguments, "", known, nullptr)) != -1;) {
    if (letter == 't') options.threads = count_in(optarg, "--threads");
    if (letter == 'r') options.rounds = count_in(optarg, "--rounds");
    if (letter == 'n') options.runs = count_in(optarg, "--runs");
    if (letter == 'o') options.only.push_back(optarg);
    if (letter == 'b') options.baseline = optarg;
    if (letter == 'f') options.fastest = true;
    if (letter == 'c') options.check = true;
    if (letter == '?') fail("see --help");
  }
  if (optind + 1 != count) fail("unexpected argument; see --help");
  options.folder = arguments[optind];
  return options;
}

// Prints a row for each case, and keeps the score.
class Table {
public:
  Table(const std::vector<Contender> &contenders, const Options &options) : contenders(contenders), options(options) {
    std::printf("Nanoseconds %sfor each operation: the %s of %u interleaved rounds.\n"
                "Ratios are their time over ours: of Intel's %sbest, which the target is held to%s.\n%-56s",
                options.on_card ? "of the submitting thread's processor time " : "",
                options.fastest ? "fastest step" : "median", options.runs * options.rounds,
                options.on_card ? "" : "defaults and ", has_baseline() ? ", and of the baseline" : "", "Case");
    for (const Contender &contender : contenders) std::printf("%12s", contender.name.c_str());
    if (!options.on_card) std::printf("%10s", "Defaults");
    if (has_baseline()) std::printf("%10s", "Baseline");
    std::printf("%10s%8s\n", "Best", "Target");
  }

  void add(const Case &that, const std::vector<Rounds> &samples) {
    const auto ratio_to = [&](Role role) {
      double best = NAN;
      for (size_t who = 0; who < samples.size(); ++who) {
        if (contenders[who].role == role) best = std::fmin(best, typical_ratio(samples[who], samples.back(), options));
      }
      return best;
    };
    const double ratio = std::fmin(ratio_to(Role::Default), ratio_to(Role::Tuned));
    const bool is_met = ratio >= that.target, is_slower = ratio_to(Role::Baseline) * allowed_slowdown < 1;
    ++ran, met += is_met, failed += std::isnan(ratio), slower += is_slower;
    if (!std::isnan(ratio)) ratios.push_back(ratio);

    std::printf("%-56s", that.name.c_str());
    for (size_t who = 0; who < samples.size(); ++who) {
      const char *instead = contenders[who].takes_part_in(that) ? "failed" : "-";
      samples[who].empty() ? std::printf("%12s", instead) : std::printf("%12.1f", typical(samples[who], options));
    }
    if (!options.on_card) std::printf("%10.2f", ratio_to(Role::Default));
    if (has_baseline()) std::printf("%10.2f", ratio_to(Role::Baseline));
    std::printf("%10.2f%8.2f  %s%s\n", ratio, that.target, is_met ? "met" : "MISSED", is_slower ? ", SLOWER" : "");
    std::fflush(stdout);
  }

  // Prints the score, and says whether the run has passed.
  bool close() {
    std::printf("%u of %u targets met\n", met, ran);
    std::ranges::sort(ratios);
    if (options.on_card && !ratios.empty()) {
      std::printf("Ratios: lowest %.2f, median %.2f, highest %.2f\n", ratios.front(), ratios[ratios.size() / 2],
                  ratios.back());
    }
    if (has_baseline()) std::printf("%u cases take over %.1f times the baseline's time\n", slower, allowed_slowdown);
    return failed == 0 && !(options.check && (met < ran || slower > 0));
  }

private:
  bool has_baseline() const { return !options.baseline.empty(); }

  const std::vector<Contender> &contenders;
  const Options &options;
  unsigned ran = 0, met = 0, failed = 0, slower = 0;
  std::vector<double> ratios;
};

} // namespace

int main(int count, char **arguments) {
  const Options options = parse(count, arguments);
  std::vector<Case> cases =
      options.on_card ? card_cases(options.folder + "/test_kernels.spv") : all_cases(options.threads, options.folder);
  for (const std::string &text : options.only) {
    std::erase_if(cases, [&](const Case &that) { return that.name.find(text) == std::string::npos; });
    if (cases.empty()) fail("no case is left that has '" + text + "' in its name");
  }
  std::vector<Contender> contenders = all_contenders(options);

  Table table(contenders, options);
  std::vector samples(cases.size(), std::vector<Rounds>(contenders.size()));
  // Where the driver's objects happen to lie in a process changes its times by several percent for as long as it lives.
  for (unsigned run = 0; run < options.runs; ++run) {
    for (size_t index = 0; index < cases.size(); ++index) {
      compare(contenders, cases, index, run, options, samples[index]);
      if (run + 1 == options.runs) table.add(cases[index], samples[index]);
    }
    for (Contender &contender : contenders) contender.stop();
  }
  return table.close() ? 0 : 1;
}
