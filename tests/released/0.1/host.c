/* Calls every function of stepdown.h. Arguments: the demo's LeNet, and the folder of plugin.cpp. */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <stepdown/stepdown.h>

#define EXPECT(condition) expect(condition, #condition)
#define MUST(call) EXPECT(gives(call, NULL))

static void expect(int holds, const char* text) {
  if (holds) return;
  fprintf(stderr, "not so: %s\n", text);
  exit(1);
}

static int gives(stepdown_error* error, const char* code) {
  const stepdown_reason* reason = error != NULL ? stepdown_error_reason(error) : NULL;
  const int right = reason != NULL ? code != NULL && strcmp(reason->code, code) == 0 : code == NULL;
  if (!right && reason != NULL) fprintf(stderr, "%s\n", reason->message);
  stepdown_error_free(error);
  return right;
}

static int says(char* json, const char* words) {
  const int found = strstr(json, words) != NULL;
  stepdown_string_free(json);
  return found;
}

static int32_t yes(void* context) { return context != NULL; }

static float pixels[28 * 28];
static const int64_t kShape[] = {1, 1, 28, 28};
static const stepdown_tensor kImage = {sizeof kImage, "image", STEPDOWN_FLOAT32, 4,
                                       kShape,        pixels,  sizeof pixels};

static void run(stepdown_session* session, float* scores) {
  const stepdown_output_buffer buffer = {sizeof buffer, NULL, scores, 10 * sizeof(float)};
  stepdown_run_options how = {sizeof how, 60, yes, &how, 1, &buffer};
  stepdown_outputs* outputs = NULL;
  EXPECT(gives(stepdown_session_run(session, &kImage, 1, &how, &outputs), "run.cancelled"));
  how.context = NULL;
  MUST(stepdown_session_run(session, &kImage, 1, &how, &outputs));
  EXPECT(stepdown_outputs_get(outputs, 0)->data == scores &&
         stepdown_outputs_get(outputs, 1) == NULL);
  stepdown_outputs_free(outputs);
}

int main(int argc, char** argv) {
  static char model[1 << 20];
  EXPECT(argc == 3 && strchr(stepdown_version(), '.') != NULL);
  FILE* file = fopen(argv[1], "rb");
  const size_t bytes = fread(model, 1, sizeof model, file);
  fclose(file);
  for (int i = 0; i < 28 * 28; ++i) pixels[i] = (float)(i % 7) / 7;

  char* json = NULL;
  stepdown_options* options = NULL;
  MUST(stepdown_options_create(&options));
  MUST(stepdown_options_set(options, "cache_dir", ""));
  MUST(stepdown_options_set(options, "plugin_path", argv[2]));
  MUST(stepdown_options_set(options, "backends", "released,reference"));
  stepdown_options_on_message(options, NULL, NULL);
  MUST(stepdown_backends(options, &json));
  EXPECT(says(json, "released:0"));

  float scores[10];
  stepdown_session* session = NULL;
  MUST(stepdown_session_open(argv[1], options, &session));
  EXPECT(strcmp(stepdown_session_input(session, 0)->name, "image") == 0);
  EXPECT(stepdown_session_output(session, 0)->shape[1] == 10);
  MUST(stepdown_session_prepare(session, &kImage, 1));
  MUST(stepdown_session_start_trace(session));
  run(session, scores);
  MUST(stepdown_session_stop_trace(session, &json));
  EXPECT(says(json, "traceEvents"));
  MUST(stepdown_session_report(session, &json));
  EXPECT(says(json, "released:0"));
  stepdown_session_free(session);

  float wanted[10];
  MUST(stepdown_options_set(options, "backends", "reference"));
  MUST(stepdown_session_open_memory(model, bytes, options, &session));
  run(session, wanted);
  stepdown_session_free(session);
  for (int i = 0; i < 10; ++i) EXPECT(fabsf(scores[i] - wanted[i]) < 1e-5F);

  const int64_t label = 3;
  const stepdown_tensor target = {sizeof target, NULL,   STEPDOWN_INT64, 1,
                                  kShape,        &label, sizeof label};
  const stepdown_training training = {sizeof training, NULL, "sgd", 0.001, 0, 0, 0, NULL};
  stepdown_scores before = {sizeof before, 0, 0};
  stepdown_scores after = before;
  stepdown_trainer* trainer = NULL;
  MUST(stepdown_trainer_open(argv[1], &training, options, &trainer));
  EXPECT(stepdown_trainer_input(trainer, 0)->rank == 4);
  MUST(stepdown_trainer_step(trainer, &kImage, 1, &target, &before));
  EXPECT(fabs(before.loss + log((double)wanted[label])) < 1e-3);
  MUST(stepdown_trainer_save(trainer, "c.onnx"));
  MUST(stepdown_trainer_save_checkpoint(trainer, "c.checkpoint"));
  stepdown_trainer_free(trainer);

  MUST(stepdown_trainer_open_memory(model, bytes, &training, options, &trainer));
  MUST(stepdown_trainer_load_checkpoint(trainer, "c.checkpoint"));
  MUST(stepdown_trainer_evaluate(trainer, &kImage, 1, &target, &after));
  EXPECT(after.loss < before.loss);
  MUST(stepdown_trainer_report(trainer, &json));
  EXPECT(says(json, "training"));
  stepdown_trainer_free(trainer);
  stepdown_options_free(options);
  return 0;
}
