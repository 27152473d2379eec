#include "watchdog/report/layout/wait_drawing.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>

#include "absl/algorithm/container.h"

namespace rankwatch {
namespace {

using proto::ShownWait;

struct Node {
  WaitDrawing::Box box;
  std::set<size_t> awaited;
  size_t distance = SIZE_MAX;  // From a culprit.
};

// Each rank is in the node of its first wait. Those that have none are in one node if they are
// culprits, and in another if they are not.
std::vector<Node> NodesOf(const proto::Finding& finding) {
  std::vector<Node> nodes;
  std::map<std::pair<const ShownWait*, bool>, size_t> known;
  std::map<int, size_t> node_of;
  const auto place = [&](int rank, const ShownWait* wait) {
    if (node_of.contains(rank)) return node_of.at(rank);
    const bool culprit = absl::c_binary_search(finding.culprits(), rank);
    const auto [entry, fresh] = known.try_emplace({wait, culprit}, nodes.size());
    if (fresh) nodes.push_back({{.wait = wait, .culprit = culprit}});
    nodes[entry->second].box.ranks.push_back(rank);
    return node_of[rank] = entry->second;
  };
  for (const ShownWait& wait : finding.waits()) {
    for (const int rank : wait.ranks()) place(rank, &wait);
  }
  for (const int rank : finding.culprits()) place(rank, nullptr);
  for (const ShownWait& wait : finding.waits()) {
    std::set<size_t> waiting, awaited;
    for (const int rank : wait.ranks()) waiting.insert(node_of.at(rank));
    for (const auto* ranks : {&wait.absent(), &wait.not_started()}) {
      for (const int rank : *ranks) awaited.insert(place(rank, nullptr));
    }
    for (const size_t node : waiting) nodes[node].awaited.insert(awaited.begin(), awaited.end());
  }
  return nodes;
}

}  // namespace

WaitDrawing WaitDrawing::Of(const proto::Finding& finding) {
  std::vector<Node> nodes = NodesOf(finding);
  std::vector<size_t> order;
  for (size_t distance = 0; distance < nodes.size(); ++distance) {
    for (size_t i = 0; i < nodes.size(); ++i) {
      const auto nearer = [&](size_t other) { return nodes[other].distance < distance; };
      if (nodes[i].distance != SIZE_MAX ||
          !(nodes[i].box.culprit || absl::c_any_of(nodes[i].awaited, nearer)))
        continue;
      nodes[i].distance = distance;
      order.push_back(i);
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i].distance == SIZE_MAX) order.push_back(i);
  }

  WaitDrawing drawing = {.boxes_left_out = order.size() - std::min(order.size(), kMaxBoxes)};
  order.resize(order.size() - drawing.boxes_left_out);
  for (size_t from = 0; from < order.size(); ++from) {
    Node& node = nodes[order[from]];
    absl::c_sort(node.box.ranks);
    drawing.boxes.push_back(node.box);
    for (size_t to = 0; to < order.size(); ++to) {
      // In a chain, the arrows that lead towards the culprits tell the story.
      const bool tells =
          finding.cycle() || node.distance == SIZE_MAX || nodes[order[to]].distance < node.distance;
      if (to != from && tells && node.awaited.contains(order[to]))
        drawing.arrows.emplace_back(from, to);
    }
  }
  return drawing;
}

}  // namespace rankwatch
