// An app that tells its user why no GPU is used, and where a model runs. It parses no JSON.

#include <iostream>

#include <stepdown/report.hpp>

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  for (const auto& [backend, reason] : stepdown::verdicts().why_no_gpu())
    std::cout << "no gpu|" << backend << '|' << reason.code << '|' << reason.remedy << '\n';

  const stepdown::Session session(argv[1]);
  session.prepare({{.name = "image", .shape = {1, 1, 28, 28}}});
  const stepdown::Report report = stepdown::report_of(session);
  for (const stepdown::StepDownEvent& event : report.events)
    std::cout << "step down|" << event.from << '|' << event.reason.code << '|' << event.to << '\n';
  for (const stepdown::SubgraphCount& each : report.subgraphs)
    std::cout << "runs on|" << each.backend << '|' << report.copies.count << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
