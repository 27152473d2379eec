// The small pieces that a report's sentences are made of. Every list is capped.

#ifndef WATCHDOG_REPORT_WORDING_PHRASES_H_
#define WATCHDOG_REPORT_WORDING_PHRASES_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "proto/report.pb.h"

namespace rankwatch {

// "0, 2-7", from sorted ranks.
std::string Ranges(absl::Span<const int> ranks);

// "rank 1", or "ranks 0, 2-7".
std::string RanksPhrase(absl::Span<const int> ranks);

// "rank 1 calls", or "ranks 0, 2 call".
std::string RanksDo(absl::Span<const int> ranks, std::string_view one, std::string_view many);

// "a, b and c", or "a, b and 5 more". That counts the `unnamed`, and those past the first few.
std::string ListPhrase(const std::vector<std::string>& items, size_t unnamed = 0);
std::string ListPhrase(const google::protobuf::RepeatedPtrField<std::string>& items,
                       size_t unnamed = 0);

// "1 element", or "12,000 elements".
std::string Count(uint64_t count, std::string_view noun);

// " at step 412", or nothing if the finding has no step.
std::string AtStep(const proto::Finding& finding);

std::string Capitalised(std::string text);

std::string NameOf(proto::Operation operation);
std::string NameOf(proto::DataType type);
std::string NameOf(proto::Reduction reduction);

// "all_reduce f32[1] loss_cls".
std::string CallPhrase(const proto::ShownCall& call);

// "#2883 all_reduce f32[1] loss_cls", or only the operation if the call is not known.
std::string NumberedCall(const proto::ShownCall& call);

// "train.py:31 in summarise", or nothing if the site is unknown.
std::string SitePhrase(const proto::Site& site);

// "8 s", "12 min" or "3.5 h".
std::string TimePhrase(double seconds);

// "rank 1". A log may not say which.
std::string WhoEnded(const proto::ShownExit& exit);

// "raised KeyError: 5", "was killed by SIGKILL" or "exited with status 0".
std::string EndPhrase(const proto::ShownExit& exit);

// "doing I/O".
std::string ActivityPhrase(proto::ThreadStack::Activity activity);

// "Rank 1 is process 4242 on node7, GPU 1."
std::string LocationSentence(const proto::RankLocation& at);

// Empty if nothing shows whether a retry can help.
std::string_view RetrySentence(const proto::Finding& finding);

// "ranks 0-1 wait for each other at step 7".
std::string CyclePhrase(const proto::Finding& finding);

// The ranks of the finding's waits, sorted.
std::vector<int> Waiters(const proto::Finding& finding);

// The call that a side is at.
const proto::ShownCall& LastCall(const proto::Side& side);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_WORDING_PHRASES_H_
