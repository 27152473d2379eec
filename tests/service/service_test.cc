// Well-behaved and other clients of a real daemon, over loopback.

#include <deque>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "grpcpp/impl/rpc_method.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/sync_stream.h"
#include "gtest/gtest.h"
#include "proto/coordinator.grpc.pb.h"
#include "tools/bench/node.h"
#include "watchdog/daemon/daemon.h"

namespace rankwatch {
namespace {

using bench::Node;
using proto::Finding;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr char kToken[] = "secret";

// A stream of any method, whose messages are any bytes.
class RawStream {
 public:
  RawStream(int port, const std::string& token,
            const char* method = "/rankwatch.proto.Coordinator/Watch")
      : channel_(Connect(absl::StrCat("127.0.0.1:", port), {})) {
    AddToken(token, context_);
    stream_.reset(
        grpc::internal::ClientReaderWriterFactory<grpc::ByteBuffer, grpc::ByteBuffer>::Create(
            channel_.get(), {method, grpc::internal::RpcMethod::BIDI_STREAMING}, &context_));
  }
  ~RawStream() { context_.TryCancel(); }

  bool Write(const std::string& bytes) {
    const grpc::Slice slice(bytes);
    return stream_->Write(grpc::ByteBuffer(&slice, 1));
  }
  bool Write(const Node::Message& message) { return Write(message->SerializeAsString()); }

  bool Read(std::string& bytes) {
    grpc::ByteBuffer buffer;
    grpc::Slice slice;
    if (!stream_->Read(&buffer) || !buffer.DumpToSingleSlice(&slice).ok()) return false;
    bytes.assign(slice.begin(), slice.end());
    return true;
  }

  // Reads until `wanted` holds. The report is the latest that came.
  proto::Verdict Await(const std::function<bool(const proto::Verdict&)>& wanted) {
    for (std::string bytes; Read(bytes);) {
      proto::Verdict verdict;
      verdict.ParseFromString(bytes);
      if (wanted(verdict)) return verdict;
    }
    ADD_FAILURE() << "the stream ended: " << stream_->Finish().error_message();
    return {};
  }

  void Close() { stream_->WritesDone(); }
  grpc::Status Refusal() {
    for (std::string bytes; Read(bytes);) {
    }
    return stream_->Finish();
  }

 private:
  std::shared_ptr<grpc::Channel> channel_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>> stream_;
};

// Has been admitted to its job once it is made.
class Agent : public RawStream {
 public:
  Agent(int port, Node::Job job, int first_rank, int ranks, const std::string& key = "own")
      : RawStream(port, kToken), job_(std::move(job)), node_(job_, first_rank, ranks) {
    const Node::Message hello = node_.Hello();
    hello->mutable_hello()->set_key(key);
    Write(hello);
    Write(node_.Start());
    run_ = Await([](const proto::Verdict& verdict) { return verdict.batch() == 1; }).run();
  }

  void Step() { Write(node_.CallsUpTo(node_.calls_made() + Node::kCallsPerStep)); }
  void AwaitGate() {
    Await([&](const proto::Verdict& verdict) {
      return verdict.verified().contains(job_.world) &&
             verdict.verified().at(job_.world) == node_.calls_made();
    });
  }
  Finding AwaitFinding() {
    const auto settled = [](const proto::Verdict& verdict) {
      return !verdict.report().findings().empty() && verdict.report().findings(0).halted() &&
             verdict.report().findings(0).settled();
    };
    const proto::Verdict verdict = Await(settled);
    return settled(verdict) ? verdict.report().findings(0) : Finding();
  }
  proto::Report End() {
    Write(node_.End());
    Close();
    return Await(&proto::Verdict::last).report();
  }

  Node& node() { return node_; }
  uint64_t run() const { return run_; }

 private:
  const Node::Job job_;
  Node node_;
  uint64_t run_;
};

// Each test runs beside a healthy job, which must come through with every call checked.
class ServiceTest : public testing::Test {
 protected:
  void SetUp() override {
    Daemon::Options options = {.say = [](std::string_view) {}};
    options.server = {"127.0.0.1:0", {kToken}, {.max_jobs = 3, .uses_keys = true}};
    options.server.jobs.limits = {
        .max_ranks = 1024, .max_bytes = 64 << 20, .max_definition_bytes = 1 << 20};
    daemon_ = Daemon::Start(options).value();
    bystander_ = std::make_unique<Agent>(port(), Node::Job{"bystander"}, 0, 8);
    bystander_->Step();
  }
  void TearDown() override {
    bystander_->Step();
    bystander_->AwaitGate();
    const proto::Report report = bystander_->End();
    EXPECT_EQ(report.operations_checked(), 2 * Node::kCallsPerStep);
    EXPECT_THAT(report.findings(), IsEmpty());
    EXPECT_THAT(report.unchecked(), IsEmpty());
  }

  int port() const { return daemon_->port(); }

  grpc::Status Ask(const std::string& job, const std::string& key, proto::StatusReply& reply,
                   const std::string& token = kToken) {
    grpc::ClientContext context;
    AddToken(token, context);
    proto::StatusRequest request;
    request.set_job(job);
    request.set_key(key);
    return proto::Coordinator::NewStub(Connect(absl::StrCat("127.0.0.1:", port()), {}))
        ->Status(&context, request, &reply);
  }

  std::unique_ptr<Daemon> daemon_;
  std::unique_ptr<Agent> bystander_;
};

MATCHER_P2(Refuses, code, words, "") {
  *result_listener << arg.error_code() << " " << arg.error_message();
  return arg.error_code() == code && arg.error_message().find(words) != std::string::npos;
}

TEST_F(ServiceTest, WrongOrMissingToken) {
  EXPECT_THAT(RawStream(port(), "secreT").Refusal(), Refuses(grpc::UNAUTHENTICATED, "wrong"));
  EXPECT_THAT(RawStream(port(), "").Refusal(), Refuses(grpc::UNAUTHENTICATED, "--token-file"));
  proto::StatusReply reply;
  EXPECT_THAT(Ask("", "own", reply, "secret2"), Refuses(grpc::UNAUTHENTICATED, "wrong"));
}

TEST_F(ServiceTest, MalformedMessage) {
  RawStream first(port(), kToken);
  first.Write(std::string("\xff\xff\xff"));
  EXPECT_THAT(first.Refusal(), Refuses(grpc::INVALID_ARGUMENT, "hello"));
  Agent later(port(), {"other", 2}, 0, 8);
  later.Write(std::string("\xff\xff\xff"));
  EXPECT_THAT(later.Refusal(), Refuses(grpc::INVALID_ARGUMENT, "malformed"));
}

TEST_F(ServiceTest, OversizedMessage) {
  Agent agent(port(), {"other", 2}, 0, 8);
  agent.Write(std::string(kMaxMessageBytes + 1, 'x'));
  EXPECT_THAT(agent.Refusal(), Refuses(grpc::RESOURCE_EXHAUSTED, "larger than max"));
}

TEST_F(ServiceTest, ClientThatNeverReadsHoldsUpNotEvenItsPeers) {
  const Node::Job job = {"other", 2, 2};
  Agent deaf(port(), job, 0, 1), peer(port(), job, 1, 1);
  // Far more verdicts than its connection's window holds.
  for (int i = 0; i < 20'000; ++i) ASSERT_TRUE(deaf.Write(deaf.node().CallsUpTo(0)));
  deaf.Step();
  peer.Step();
  peer.AwaitGate();
}

TEST_F(ServiceTest, TooManyJobs) {
  const Agent second(port(), {"second", 2}, 0, 8), third(port(), {"third", 3}, 0, 8);
  RawStream fourth(port(), kToken);
  fourth.Write(Node({"fourth", 4}, 0, 8).Hello());
  EXPECT_THAT(fourth.Refusal(), Refuses(grpc::RESOURCE_EXHAUSTED, "limit of 3 jobs"));
}

TEST_F(ServiceTest, TooManyRanks) {
  const Node::Job job = {"other", 2, 1025};
  Node node(job, 0, 8);
  RawStream stream(port(), kToken);
  stream.Write(node.Hello());
  stream.Write(node.Start());
  EXPECT_THAT(stream.Refusal(),
              Refuses(grpc::RESOURCE_EXHAUSTED, "1025 ranks, and the limit is 1024"));
}

TEST_F(ServiceTest, TooManyKeys) {
  Agent agent(port(), {"other", 2}, 0, 8);
  const Node::Message message = agent.node().CallsUpTo(0);
  for (int id = 100; id < 2100; ++id) {
    proto::KeyList& list = *message->mutable_batch()->add_events()->mutable_key_list();
    list.set_id(id);
    list.add_keys(std::string(1000, 'k'));
  }
  agent.Write(message);
  EXPECT_THAT(agent.Refusal(), Refuses(grpc::RESOURCE_EXHAUSTED, "keys and call sites"));
}

TEST_F(ServiceTest, TooManyUnverifiedCalls) {
  const Node::Job job = {"other", 2, 2};
  Agent ahead(port(), job, 0, 1), behind(port(), job, 1, 1);
  for (int step = 0; step < 1500; ++step) {
    ahead.Step();
    behind.Write(behind.node().CallsUpTo(0));
  }
  EXPECT_THAT(ahead.Refusal(), Refuses(grpc::RESOURCE_EXHAUSTED, "unverified calls"));
}

TEST_F(ServiceTest, NameWithAnotherKeyIsAnotherJob) {
  const Node::Job job = {"wanted", 2, 16};
  Agent first(port(), job, 0, 8);
  // It even has the communicator's id, and claims ranks that are still to come.
  Agent intruder(port(), {"wanted", 2, 16, 0, 9}, 8, 8, "guessed");
  intruder.Step();
  Agent second(port(), job, 8, 8);
  first.Step();
  second.Step();
  first.AwaitGate();
  EXPECT_EQ(intruder.End().ranks_seen(), 8);
  EXPECT_THAT(first.End().findings(), IsEmpty());
}

TEST_F(ServiceTest, JobIsReadOnlyWithItsKey) {
  Agent faulty(port(), {"other", 2, 8, 0, 5}, 0, 8);
  faulty.Step();
  faulty.AwaitFinding();
  proto::StatusReply reply;
  EXPECT_THAT(Ask("other", "guessed", reply), Refuses(grpc::PERMISSION_DENIED, "another job key"));
  ASSERT_TRUE(Ask("", "guessed", reply).ok());
  EXPECT_EQ(reply.jobs(1).finding().kind(), Finding::KEY_MISMATCH);
  EXPECT_THAT(reply.DebugString(), Not(HasSubstr("loss_bbox")));
  ASSERT_TRUE(Ask("other", "own", reply).ok());
  EXPECT_THAT(reply.jobs(0).finding().summary(), HasSubstr("loss_bbox"));
}

TEST_F(ServiceTest, NameOfAJobThatHasAllItsRanksStartsAnother) {
  Agent again(port(), {"bystander", 2, 8, 0, 5}, 0, 8);
  again.Step();
  EXPECT_NE(again.run(), bystander_->run());
  EXPECT_THAT(again.AwaitFinding().culprits(), ElementsAre(5));
}

TEST_F(ServiceTest, UnrelatedTasksOfOneLaunchDoNotStopEachOther) {
  const Node::Job sound = {"sweep", 2, 8}, broken = {"sweep", 3, 8, 0, 5};
  std::deque<Node> nodes = {{sound, 0, 8}, {broken, 0, 8}};
  std::deque<RawStream> streams;
  for (Node& node : nodes) {
    const Node::Message hello = node.Hello();
    hello->mutable_hello()->set_agents(2);
    RawStream& stream = streams.emplace_back(port(), kToken);
    for (const auto& message : {hello, node.Start(), node.CallsUpTo(Node::kCallsPerStep)}) {
      stream.Write(message);
    }
    stream.Await([](const proto::Verdict& verdict) { return verdict.batch() == 2; });
  }
  std::vector<proto::Verdict> last;
  for (size_t i = 0; i < 2; ++i) {
    streams[i].Write(nodes[i].End());
    streams[i].Close();
    last.push_back(streams[i].Await(&proto::Verdict::last));
  }
  EXPECT_EQ(last[0].run(), last[1].run());
  EXPECT_THAT(last[0].report().findings(), IsEmpty());
  EXPECT_THAT(last[1].report().findings(0).culprits(), ElementsAre(5));
}

TEST_F(ServiceTest, NewStreamTakesThePlaceOfOneThatSeemsOpen) {
  Agent old(port(), {"other", 2}, 0, 8);
  const Node::Message hello = old.node().Hello();
  hello->mutable_hello()->set_key("own");
  hello->mutable_hello()->set_run(old.run());
  RawStream again(port(), kToken);
  again.Write(hello);
  again.Write(old.node().CallsUpTo(Node::kCallsPerStep));
  again.Await([](const proto::Verdict& verdict) { return verdict.operations_checked() == 100; });
  EXPECT_THAT(old.Refusal(), Refuses(grpc::ABORTED, "new stream"));
}

TEST_F(ServiceTest, CrowdedJobOpensEveryGateAndTellsEveryAgent) {
  const Node::Job job = {"large", 2, 512, 2, 300};
  std::deque<Agent> agents;
  for (int first = 0; first < job.ranks; first += 8) agents.emplace_back(port(), job, first, 8);
  for (int step = 0; step < 3; ++step) {
    for (Agent& agent : agents) agent.Step();
    for (size_t i = 0; step < 2 && i < agents.size(); ++i) agents[i].AwaitGate();
  }
  // A large job's report is made on a later batch, or on a question.
  proto::StatusReply reply;
  do {
    ASSERT_TRUE(Ask("large", "own", reply).ok());
  } while (!reply.jobs(0).has_finding() || !reply.jobs(0).report().findings(0).settled());
  for (Agent& agent : agents) EXPECT_THAT(agent.AwaitFinding().culprits(), ElementsAre(300));
}

TEST_F(ServiceTest, HealthAndReflectionNeedNoToken) {
  std::string answer;
  RawStream health(port(), "", "/grpc.health.v1.Health/Check");
  health.Write(std::string());
  health.Close();
  ASSERT_TRUE(health.Read(answer));
  EXPECT_EQ(answer, "\x08\x01");  // SERVING.

  RawStream reflection(port(), "", "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo");
  reflection.Write(std::string("\x3a\x00", 2));  // list_services.
  ASSERT_TRUE(reflection.Read(answer));
  EXPECT_THAT(answer, HasSubstr("rankwatch.proto.Coordinator"));
}

}  // namespace
}  // namespace rankwatch
