#include "core/train/trainer.hpp"

#include "core/api/flat.hpp"
#include "core/api/outputs.hpp"

namespace core = stepdown::core;
using core::api::arguments;
using core::api::element;
using core::api::guarded;
using core::api::required;
using core::api::result;

namespace {

core::Recipe recipe_of(const stepdown_training* given) {
  if (given == nullptr) return {};
  element(given, 0, offsetof(stepdown_training, frozen) + sizeof(void*), "training");
  core::Recipe recipe{.loss = given->loss != nullptr ? given->loss : "",
                      .optimizer = given->optimizer != nullptr ? given->optimizer : "",
                      .momentum = given->momentum,
                      .seed = given->seed,
                      .learning_rate = given->learning_rate};
  for (std::size_t i = 0; i < given->frozen_count; ++i)
    recipe.frozen.emplace_back(&required((&required(given->frozen, "frozen"))[i], "frozen"));
  return recipe;
}

core::os::Path path_of(const char* path) {
  return core::os::path_from_utf8(&required(path, "path"));
}

}  // namespace

struct stepdown_trainer {
  core::Trainer trainer;
  core::api::FlatPorts inputs{trainer.model().inputs};

  template <class Model>
  stepdown_trainer(const Model& model, const stepdown_training* training,
                   const stepdown_options* options)
      : trainer(model, recipe_of(training), stepdown_options::or_default(options),
                stepdown_options::supplements_of(options)) {}

  static stepdown_error* score(stepdown_trainer* self, decltype(&core::Trainer::step) pass,
                               const stepdown_tensor* inputs, size_t count,
                               const stepdown_tensor* targets, stepdown_scores* scores) {
    return guarded([&] {
      if (scores != nullptr)
        element(scores, 0, offsetof(stepdown_scores, accuracy) + sizeof(double), "scores");
      const core::Scores got = (required(self, "trainer").trainer.*pass)(
          arguments(inputs, count), arguments(&required(targets, "targets"), 1)[0]);
      if (scores == nullptr) return;
      scores->loss = got.loss;
      scores->accuracy = got.accuracy;
    });
  }

  template <class T>
  static stepdown_error* set(stepdown_trainer* self, T core::Recipe::*setting, T value) {
    return guarded([&] {
      core::Recipe recipe = required(self, "trainer").trainer.recipe();
      recipe.*setting = value;
      self->trainer.set_recipe(std::move(recipe));
    });
  }
};

stepdown_error* stepdown_trainer_open(const char* path, const stepdown_training* training,
                                      const stepdown_options* options, stepdown_trainer** trainer) {
  return guarded([&] {
    auto*& made = result(trainer, "trainer");
    made = new stepdown_trainer(path_of(path), training, options);
  });
}

stepdown_error* stepdown_trainer_open_memory(const void* model, size_t bytes,
                                             const stepdown_training* training,
                                             const stepdown_options* options,
                                             stepdown_trainer** trainer) {
  return guarded([&] {
    auto*& made = result(trainer, "trainer");
    const auto* start = static_cast<const char*>(model);
    if (bytes > 0) required(start, "model");
    made = new stepdown_trainer(std::string_view(start, bytes), training, options);
  });
}

void stepdown_trainer_free(stepdown_trainer* trainer) {
  const core::os::InCall call;
  delete trainer;
}

const stepdown_port* stepdown_trainer_input(const stepdown_trainer* trainer, size_t index) {
  return trainer != nullptr ? trainer->inputs.at(index) : nullptr;
}

double stepdown_trainer_learning_rate(const stepdown_trainer* trainer) {
  return trainer != nullptr ? trainer->trainer.recipe().learning_rate : 0;
}

stepdown_error* stepdown_trainer_set_learning_rate(stepdown_trainer* trainer, double rate) {
  return stepdown_trainer::set(trainer, &core::Recipe::learning_rate, rate);
}

stepdown_error* stepdown_trainer_set_weight_decay(stepdown_trainer* trainer, double decay) {
  return stepdown_trainer::set(trainer, &core::Recipe::weight_decay, decay);
}

stepdown_error* stepdown_trainer_set_clip_norm(stepdown_trainer* trainer, double norm) {
  return stepdown_trainer::set(trainer, &core::Recipe::clip_norm, norm);
}

stepdown_error* stepdown_trainer_set_ignore_index(stepdown_trainer* trainer, const int64_t* index) {
  const auto value = index != nullptr ? std::optional(*index) : std::nullopt;
  return stepdown_trainer::set(trainer, &core::Recipe::ignore_index, value);
}

stepdown_error* stepdown_trainer_set_accumulate(stepdown_trainer* trainer, int64_t steps) {
  return stepdown_trainer::set(trainer, &core::Recipe::accumulate, steps);
}

stepdown_error* stepdown_trainer_step(stepdown_trainer* trainer, const stepdown_tensor* inputs,
                                      size_t count, const stepdown_tensor* targets,
                                      stepdown_scores* scores) {
  return stepdown_trainer::score(trainer, &core::Trainer::step, inputs, count, targets, scores);
}

stepdown_error* stepdown_trainer_evaluate(stepdown_trainer* trainer, const stepdown_tensor* inputs,
                                          size_t count, const stepdown_tensor* targets,
                                          stepdown_scores* scores) {
  return stepdown_trainer::score(trainer, &core::Trainer::evaluate, inputs, count, targets, scores);
}

stepdown_error* stepdown_trainer_predict(stepdown_trainer* trainer, const stepdown_tensor* inputs,
                                         size_t count, stepdown_outputs** outputs) {
  return guarded([&] {
    auto*& made = result(outputs, "outputs");
    core::Trainer& open = required(trainer, "trainer").trainer;
    made = new stepdown_outputs(open.predict(arguments(inputs, count)));
  });
}

stepdown_error* stepdown_trainer_weights(stepdown_trainer* trainer, stepdown_outputs** weights) {
  return guarded([&] {
    auto*& made = result(weights, "weights");
    made = new stepdown_outputs(required(trainer, "trainer").trainer.weights());
  });
}

stepdown_error* stepdown_trainer_set_weights(stepdown_trainer* trainer,
                                             const stepdown_tensor* weights, size_t count) {
  return guarded(
      [&] { required(trainer, "trainer").trainer.set_weights(arguments(weights, count)); });
}

stepdown_error* stepdown_trainer_set_note(stepdown_trainer* trainer, const char* note) {
  return guarded([&] { required(trainer, "trainer").trainer.set_note(&required(note, "note")); });
}

stepdown_error* stepdown_trainer_save(stepdown_trainer* trainer, const char* path) {
  return guarded([&] { required(trainer, "trainer").trainer.save(path_of(path)); });
}

stepdown_error* stepdown_trainer_save_checkpoint(stepdown_trainer* trainer, const char* path) {
  return guarded([&] { required(trainer, "trainer").trainer.save_checkpoint(path_of(path)); });
}

stepdown_error* stepdown_trainer_load_checkpoint(stepdown_trainer* trainer, const char* path) {
  return guarded([&] { required(trainer, "trainer").trainer.load_checkpoint(path_of(path)); });
}

stepdown_error* stepdown_trainer_report(const stepdown_trainer* trainer, char** json) {
  return guarded([&] {
    auto*& made = result(json, "json");
    made = core::api::copy_out(required(trainer, "trainer").trainer.report());
  });
}
