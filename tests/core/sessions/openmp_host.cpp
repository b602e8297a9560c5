// Uses OpenMP, forks, and only then runs the model, which takes rows of 96, on two threads.

#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>

#include <stepdown/stepdown.hpp>

namespace {

// Returns in the child. The parent ends as the child does.
void become_child() {
  int status = 0;
  if (::fork() != 0 && ::wait(&status) > 0) ::_exit(status == 0 ? 0 : 1);
  ::alarm(60);
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  int threads = 0;
#pragma omp parallel num_threads(2) reduction(+ : threads)
  ++threads;
  become_child();
  const stepdown::Session session(argv[1], {{"backends", "onednn"},
                                            {"strict", "on"},
                                            {"threads", "2"},
                                            {"backend_options", "onednn.kernels=library"}});
  const std::vector<float> rows(std::size_t{400} * 96, 1);
  const auto sum = [&] {
    return session.run({stepdown::TensorView::of("x", {400, 96}, rows)})[0].values<float>().back();
  };
  const float first = sum();
  become_child();
  ::_exit(threads == 2 && sum() == first ? 0 : 1);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
