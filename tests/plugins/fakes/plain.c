/* A plugin in plain C that takes only Relu. */

#include <stdlib.h>

#include <stepdown/plugin.h>

struct stepdown_program {
  int64_t count;
};

static stepdown_status list_devices(const stepdown_probe* probe, const stepdown_errors* errors) {
  const stepdown_device_info info = {.struct_size = sizeof info,
                                     .kind = "CPU",
                                     .name = "Plain",
                                     .domain = STEPDOWN_HOST_DOMAIN,
                                     .precision = 1e-7};
  (void)errors;
  probe->add_device(probe->context, &info);
  return STEPDOWN_OK;
}

static stepdown_status open_device(const char* token, const stepdown_settings* settings,
                                   stepdown_device** device, const stepdown_errors* errors) {
  (void)token, (void)settings, (void)errors;
  *device = NULL;
  return STEPDOWN_OK;
}

static void close_device(stepdown_device* device) { (void)device; }

static stepdown_status supports(stepdown_device* device, const stepdown_node* node,
                                const stepdown_errors* errors) {
  const int takes = node->op == STEPDOWN_OP_RELU && node->output->type == STEPDOWN_FLOAT32;
  (void)device, (void)errors;
  return takes ? STEPDOWN_OK : STEPDOWN_UNSUPPORTED;
}

static stepdown_status compile(stepdown_device* device, const stepdown_subgraph* subgraph,
                               stepdown_program** program, stepdown_cost* cost,
                               const stepdown_errors* errors) {
  const stepdown_value* output = subgraph->outputs[0];
  (void)device, (void)cost, (void)errors;
  if (subgraph->node_count != 1) return STEPDOWN_UNSUPPORTED;
  *program = malloc(sizeof **program);
  if (*program == NULL) return STEPDOWN_OUT_OF_MEMORY;
  (*program)->count = 1;
  for (size_t axis = 0; axis < output->rank; ++axis) (*program)->count *= output->shape[axis];
  return STEPDOWN_OK;
}

static void destroy(stepdown_program* program) { free(program); }

static stepdown_status run(const stepdown_program* program, const stepdown_run* call,
                           const stepdown_errors* errors) {
  const float* x = (const float*)((char*)call->inputs[0].handle + call->inputs[0].offset);
  float* y = (float*)((char*)call->outputs[0].handle + call->outputs[0].offset);
  (void)errors;
  for (int64_t i = 0; i < program->count; ++i) y[i] = x[i] < 0 ? 0 : x[i];
  return STEPDOWN_OK;
}

const stepdown_plugin* stepdown_plugin_entry(const stepdown_core* core) {
  static const stepdown_plugin table = {.struct_size = sizeof table,
                                        .abi_version = STEPDOWN_ABI_VERSION,
                                        .oldest_core_abi = 1,
                                        .list_devices = list_devices,
                                        .open = open_device,
                                        .close = close_device,
                                        .supports = supports,
                                        .compile = compile,
                                        .destroy = destroy,
                                        .run = run};
  (void)core;
  return &table;
}
