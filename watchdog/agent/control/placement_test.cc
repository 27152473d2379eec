#include "watchdog/agent/control/placement.h"

#include <map>
#include <random>
#include <tuple>

#include "absl/strings/str_split.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

using Variables = std::map<std::string, std::string>;

Placement Of(Variables variables, const std::vector<std::string>& command) {
  return FindPlacement([&](const char* name) { return variables[name]; }, command);
}

std::pair<std::string, int> Job(const Variables& variables, std::string_view command = "a.out") {
  const Placement placement = Of(variables, absl::StrSplit(command, ' '));
  return {placement.job, placement.agents};
}

std::pair<std::string, int> Named(const std::string& job, int agents) { return {job, agents}; }
std::pair<std::string, int> Alone() { return {"", 0}; }

Variables Step(const std::string& step, const std::string& tasks) {
  return {{"SLURM_JOB_ID", "42"}, {"SLURM_STEP_ID", step}, {"SLURM_STEP_NUM_TASKS", tasks}};
}

TEST(Placement, TasksOfASlurmStepAreOneJob) {
  EXPECT_EQ(Job(Step("3", "16")), Named("slurm-42.3", 16));
  EXPECT_EQ(Job(Step("3", "2"), "torchrun --nnodes 2 train.py"), Named("slurm-42.3", 2));
}

TEST(Placement, RunsInOneBatchScriptAreApart) {
  const Variables batch = {{"SLURM_JOB_ID", "42"}, {"SLURM_NTASKS", "8"}, {"SLURM_NNODES", "1"}};
  EXPECT_EQ(Job(batch), Alone());
  EXPECT_EQ(Of(batch, {"a.out"}).allocation, "slurm-42");
  EXPECT_EQ(Job(Step("4294967290", "8")), Alone());
  EXPECT_EQ(Job(Step("0", "4"), "torchrun --standalone --nproc-per-node=2 train.py"), Alone());
}

TEST(Placement, StepsOfOneNodeEachMeetAsTorchrunDoes) {
  const std::string command = "torchrun --nnodes=2 --rdzv_id=7 train.py";
  EXPECT_EQ(Job(Step("0", "1"), command), Named("slurm-42-torchrun-7", 2));
  EXPECT_EQ(Job(Step("1", "1"), command), Named("slurm-42-torchrun-7", 2));
}

TEST(Placement, TorchrunIsReadHoweverItIsWritten) {
  EXPECT_EQ(Job({}, "/env/bin/torchrun --nnodes=2 --master_addr localhost --master-port 1234 t.py"),
            Named("torchrun-1234", 2));
  EXPECT_EQ(Job({}, "python -m torch.distributed.run --nnodes 2:4 --rdzv-endpoint=a:1234 t.py"),
            Named("torchrun-1234", 2));
  EXPECT_EQ(Job({{"PET_NNODES", "3"}}, "torchrun t.py"), Named("torchrun-29500", 3));
  EXPECT_EQ(Of({}, {"bash", "-c", "cd x && torchrun --nnodes=\"$N\" t.py"}).job, "torchrun-29500");
  EXPECT_EQ(Job({}, "torchrun t.py --nnodes=2"), Alone());
}

TEST(Placement, AgentUnderTorchrunTakesItsAttempt) {
  const Variables rank = {{"RANK", "1"},
                          {"WORLD_SIZE", "4"},
                          {"TORCHELASTIC_RUN_ID", "abc"},
                          {"TORCHELASTIC_RESTART_COUNT", "2"}};
  EXPECT_EQ(Job(rank), Named("torchrun-abc", 4));
  EXPECT_EQ(Of(rank, {"a.out"}).attempt, 2);
}

TEST(Placement, MpiRanksAgreeInsideAndOutsideItsSlurmStep) {
  Variables first = {
      {"SLURM_JOB_ID", "42"}, {"OMPI_COMM_WORLD_SIZE", "8"}, {"PMIX_NAMESPACE", "9"}};
  Variables other = Step("0", "3");
  other.insert(first.begin(), first.end());
  EXPECT_EQ(Job(first), Named("slurm-42-mpi-9", 8));
  EXPECT_EQ(Job(other), Job(first));
}

TEST(Placement, PodsOfAKubernetesJobAgree) {
  for (const char* pod : {"bert-17-master-0", "bert-17-worker-12", "bert-17-3"}) {
    const Variables variables = {
        {"KUBERNETES_SERVICE_HOST", "x"}, {"HOSTNAME", pod}, {"RANK", "0"}, {"WORLD_SIZE", "4"}};
    EXPECT_EQ(Job(variables), Named("k8s-bert-17", 4)) << pod;
  }
  EXPECT_EQ(Job({{"KUBERNETES_SERVICE_HOST", "x"}, {"HOSTNAME", "notebook-0"}}), Alone());
}

TEST(Placement, PodsWithTheirNodesNamesAgree) {
  for (const char* host : {"ip-10-0-1-23", "ip-10-0-2-57", "rack1-node-4", "vllm-0-1"}) {
    const Variables pod = {{"KUBERNETES_SERVICE_HOST", "x"}, {"HOSTNAME", host}};
    EXPECT_EQ(Job(pod, "torchrun --nnodes=2 --rdzv-id=run7 t.py"), Named("torchrun-run7", 2));
    EXPECT_EQ(Job(pod, "torchrun --nnodes=2 --rdzv-endpoint=vllm-0.vllm:29500 t.py"),
              Named("k8s-vllm", 2));
  }
  EXPECT_EQ(Job({{"KUBERNETES_SERVICE_HOST", "x"}, {"HOSTNAME", "ip-10-0-1-23"}},
                "torchrun --nnodes=2 --master-addr=10.0.1.23 t.py"),
            Named("torchrun-29500", 2));
}

TEST(Placement, WhatDiffersBetweenNodesNeverChangesTheName) {
  const std::vector<std::string> words = {"--nnodes", "2",         "--nnodes=", ":",
                                          "--",       "--rdzv-id", "=",         "",
                                          "'",        "1:",        "x",         "--rdzv_endpoint"};
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<std::string> command = {"torchrun", "--node-rank=0", "--master-addr=localhost"};
    for (int i = 0; i < 6; ++i) command.push_back(words[random() % words.size()]);
    const std::string first = Of({}, command).job;
    command[1] = "--node-rank=1";
    command[2] = "--master-addr=node0";
    EXPECT_EQ(Of({{"HOSTNAME", "node1"}}, command).job, first);
  }
}

}  // namespace
}  // namespace rankwatch
