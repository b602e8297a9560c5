// What stands behind the handles that several files of the API take.
#pragma once

#include "core/api/flat.hpp"
#include "core/session/session.hpp"

struct stepdown_session {
  stepdown::core::Session session;
  stepdown::core::api::FlatPorts inputs{session.model().inputs};
  stepdown::core::api::FlatPorts outputs{session.model().outputs};
  stepdown::core::api::FlatPorts overridable{session.model().overridable};
  stepdown::core::api::FlatMetadata metadata{session.model().metadata};

  stepdown_session(stepdown::core::onnx::Model model, const stepdown_options* options)
      : session(std::move(model), stepdown_options::or_default(options)) {}
};

struct stepdown_state {
  std::unique_ptr<stepdown::core::SessionState> state;
};
