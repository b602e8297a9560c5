/* A backend in C99 that does float32 matrix products with OpenBLAS. */
#define _GNU_SOURCE /* For dladdr. */

#include <cblas.h>
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

#include <stepdown/plugin.h>

/* A constant, shared by all the programs of a device that read it. */
typedef struct Weight {
  struct Weight* next;
  uint64_t constant;
  uint64_t bytes;
  size_t users;
  float* data; /* NULL until one of its users is prepared. */
} Weight;

typedef enum { IN_INPUT, IN_OUTPUT, IN_SCRATCH, IN_WEIGHT } Place;

typedef struct {
  uint64_t id;
  Place place;
  uint64_t position; /* An index of the inputs or outputs, or an offset in the scratch. */
  Weight* weight;
} Location;

typedef struct {
  Location location;
  bool transposed;
  int row_length;
  int64_t strides[STEPDOWN_MAX_RANK]; /* In elements, per batch axis; 0 where it broadcasts. */
} Operand;

typedef struct {
  Operand left, right;
  Location result;
  int rows, columns, depth;
  size_t batch_rank;
  int64_t batch_shape[STEPDOWN_MAX_RANK];
  int64_t batch_size;
} Product;

struct stepdown_device {
  int threads;
  pthread_mutex_t mutex; /* Guards the list and its counts: `destroy` may come at any time. */
  Weight* weights;
};

struct stepdown_program {
  stepdown_device* device;
  size_t product_count;
  Product products[];
};

/* ---- Failures ---- */

static void report(const stepdown_errors* errors, uint64_t node, const char* code,
                   const char* message, const char* remedy) {
  const stepdown_reason reason = {
      .struct_size = sizeof reason, .code = code, .message = message, .remedy = remedy};
  errors->report(errors->context, &reason, node);
}

static stepdown_status out_of_memory(const stepdown_errors* errors) {
  report(errors, STEPDOWN_NO_NODE, "memory.exhausted", "The OpenBLAS backend ran out of memory.",
         "Free some memory.");
  return STEPDOWN_OUT_OF_MEMORY;
}

static stepdown_status cancelled(const stepdown_errors* errors) {
  report(errors, STEPDOWN_NO_NODE, "run.cancelled", "The run was cancelled.",
         "Nothing needs doing.");
  return STEPDOWN_CANCELLED;
}

/* ---- Devices ---- */

/* The string lies inside OpenBLAS, so its address tells which file the loader chose. */
static const char* library_path(void) {
  Dl_info library;
  return dladdr(openblas_get_config(), &library) ? library.dli_fname : NULL;
}

static stepdown_status list_devices(const stepdown_probe* probe, const stepdown_errors* errors) {
  (void)errors;
  const char* path = library_path();
  if (path) probe->consulted(probe->context, STEPDOWN_SOURCE_PATH, path, "OpenBLAS");
  probe->consulted(probe->context, STEPDOWN_SOURCE_VARIABLE, "LD_LIBRARY_PATH",
                   "chooses the library");
  probe->consulted(probe->context, STEPDOWN_SOURCE_VARIABLE, "OPENBLAS_CORETYPE",
                   "chooses the kernels");
  const stepdown_device_info device = {
      .struct_size = sizeof device,
      .kind = "CPU",
      .name = openblas_get_corename(),
      .facts = openblas_get_config(),
      .domain = STEPDOWN_HOST_DOMAIN,
      .precision = 1e-5,
      .token = "cpu",
  };
  probe->add_device(probe->context, &device);
  return STEPDOWN_OK;
}

static stepdown_status open_device(const char* token, const stepdown_settings* settings,
                                   stepdown_device** opened, const stepdown_errors* errors) {
  (void)token;
  stepdown_device* device = calloc(1, sizeof *device);
  if (!device || pthread_mutex_init(&device->mutex, NULL) != 0) {
    free(device);
    return out_of_memory(errors);
  }
  device->threads = settings->threads;
  *opened = device;
  return STEPDOWN_OK;
}

static void close_device(stepdown_device* device) {
  pthread_mutex_destroy(&device->mutex);
  free(device);
}

/* ---- Choosing nodes ---- */

static int64_t row_count(const stepdown_value* value) { return value->shape[value->rank - 2]; }

static int64_t column_count(const stepdown_value* value) { return value->shape[value->rank - 1]; }

static bool fits_int(const stepdown_value* value) {
  return row_count(value) <= INT_MAX && column_count(value) <= INT_MAX;
}

static const char* refusal(const stepdown_node* node) {
  if (node->op != STEPDOWN_OP_MATMUL) return "This backend only does matrix products.";
  if (node->output->type != STEPDOWN_FLOAT32) return "This backend only does float32.";
  if (!fits_int(node->inputs[0]) || !fits_int(node->inputs[1]))
    return "A matrix has more rows or columns than OpenBLAS can count.";
  return NULL;
}

static stepdown_status supports(stepdown_device* device, const stepdown_node* node,
                                const stepdown_errors* errors) {
  (void)device;
  const char* message = refusal(node);
  if (!message) return STEPDOWN_OK;
  report(errors, node->output->id, "op.unsupported", message, "Let another backend take it.");
  return STEPDOWN_UNSUPPORTED;
}

/* ---- Weights ---- */

static uint64_t byte_count(const stepdown_value* value) {
  uint64_t bytes = sizeof(float);
  for (size_t axis = 0; axis < value->rank; ++axis) bytes *= (uint64_t)value->shape[axis];
  return bytes;
}

/* The link that leads to this constant's weight, or the null one that ends the list. */
static Weight** find_weight(stepdown_device* device, uint64_t constant) {
  Weight** link = &device->weights;
  while (*link && (*link)->constant != constant) link = &(*link)->next;
  return link;
}

/* This belongs in `compile`: a weight that the cost left out must still be there in `prepare`. */
static Weight* retain_weight(stepdown_device* device, const stepdown_value* value) {
  pthread_mutex_lock(&device->mutex);
  Weight** link = find_weight(device, value->constant);
  if (!*link) {
    *link = malloc(sizeof **link);
    if (*link) **link = (Weight){.constant = value->constant, .bytes = byte_count(value)};
  }
  Weight* weight = *link;
  if (weight) ++weight->users;
  pthread_mutex_unlock(&device->mutex);
  return weight;
}

static void release_weight(stepdown_device* device, Weight* weight) {
  if (!weight) return;
  pthread_mutex_lock(&device->mutex);
  if (--weight->users == 0) {
    *find_weight(device, weight->constant) = weight->next;
    free(weight->data);
    free(weight);
  }
  pthread_mutex_unlock(&device->mutex);
}

static stepdown_status load_weight(Weight* weight, const stepdown_constants* constants,
                                   const stepdown_errors* errors) {
  if (!weight || weight->data) return STEPDOWN_OK;
  float* data = malloc(weight->bytes);
  if (!data) return out_of_memory(errors);
  const stepdown_status status =
      constants->read(constants->context, weight->constant, data, weight->bytes);
  if (status != STEPDOWN_OK) {
    free(data);
    return status; /* No report: the core knows the reason. */
  }
  weight->data = data;
  return STEPDOWN_OK;
}

/* ---- Compiling ---- */

static bool is_set(const stepdown_node* node, stepdown_attribute_id id) {
  for (size_t i = 0; i < node->attribute_count; ++i)
    if (node->attributes[i]->id == id) return node->attributes[i]->integers[0] != 0;
  return false;
}

static Operand describe_operand(const stepdown_value* value, bool transposed, size_t batch_rank) {
  Operand operand = {.transposed = transposed, .row_length = (int)column_count(value)};
  /* Shapes line up at their last axes, so an operand of lower rank lacks the first ones. */
  const size_t missing_axes = batch_rank + 2 - value->rank;
  int64_t stride = row_count(value) * column_count(value);
  for (size_t axis = batch_rank; axis-- > missing_axes;) {
    const int64_t size = value->shape[axis - missing_axes];
    operand.strides[axis] = size == 1 ? 0 : stride;
    stride *= size;
  }
  return operand;
}

static Product describe_product(const stepdown_node* node) {
  const stepdown_value* left = node->inputs[0];
  const size_t batch_rank = node->output->rank - 2;
  Product product = {
      .left = describe_operand(left, is_set(node, STEPDOWN_ATTR_TRANSPOSE_A), batch_rank),
      .right =
          describe_operand(node->inputs[1], is_set(node, STEPDOWN_ATTR_TRANSPOSE_B), batch_rank),
      .rows = (int)row_count(node->output),
      .columns = (int)column_count(node->output),
      .batch_rank = batch_rank,
      .batch_size = 1,
  };
  product.depth = (int)(product.left.transposed ? row_count(left) : column_count(left));
  for (size_t axis = 0; axis < batch_rank; ++axis) {
    product.batch_shape[axis] = node->output->shape[axis];
    product.batch_size *= node->output->shape[axis];
  }
  return product;
}

static Location place_result(const stepdown_subgraph* subgraph, const stepdown_value* value,
                             stepdown_cost* cost) {
  for (size_t i = 0; i < subgraph->output_count; ++i)
    if (subgraph->outputs[i]->id == value->id) return (Location){value->id, IN_OUTPUT, i, NULL};
  const Location location = {value->id, IN_SCRATCH, cost->scratch_bytes, NULL};
  const uint64_t blocks = (byte_count(value) + STEPDOWN_ALIGNMENT - 1) / STEPDOWN_ALIGNMENT;
  cost->scratch_bytes += blocks * STEPDOWN_ALIGNMENT;
  return location;
}

/* Returns false if memory runs out. */
static bool place_operand(const stepdown_program* program, const stepdown_subgraph* subgraph,
                          const stepdown_value* value, Location* location) {
  if (value->constant) {
    *location = (Location){value->id, IN_WEIGHT, 0, retain_weight(program->device, value)};
    return location->weight != NULL;
  }
  for (size_t i = 0; i < subgraph->input_count; ++i)
    if (subgraph->inputs[i]->id == value->id) *location = (Location){value->id, IN_INPUT, i, NULL};
  for (size_t i = 0; i < program->product_count; ++i)
    if (program->products[i].result.id == value->id) *location = program->products[i].result;
  return true;
}

static bool add_product(stepdown_program* program, const stepdown_subgraph* subgraph,
                        const stepdown_node* node, stepdown_cost* cost) {
  Product* product = &program->products[program->product_count++];
  *product = describe_product(node);
  product->result = place_result(subgraph, node->output, cost);
  return place_operand(program, subgraph, node->inputs[0], &product->left.location) &&
         place_operand(program, subgraph, node->inputs[1], &product->right.location);
}

/* The weight of one of the program's operands, two to a product. NULL if it is no constant. */
static Weight* weight_at(const stepdown_program* program, size_t operand) {
  const Product* product = &program->products[operand / 2];
  return operand % 2 == 0 ? product->left.location.weight : product->right.location.weight;
}

static bool is_first_use(const stepdown_program* program, size_t operand) {
  for (size_t earlier = 0; earlier < operand; ++earlier)
    if (weight_at(program, earlier) == weight_at(program, operand)) return false;
  return true;
}

static uint64_t missing_weight_bytes(const stepdown_program* program) {
  uint64_t bytes = 0;
  for (size_t operand = 0; operand < 2 * program->product_count; ++operand) {
    const Weight* weight = weight_at(program, operand);
    if (weight && !weight->data && is_first_use(program, operand)) bytes += weight->bytes;
  }
  return bytes;
}

static void destroy(stepdown_program* program) {
  for (size_t operand = 0; operand < 2 * program->product_count; ++operand)
    release_weight(program->device, weight_at(program, operand));
  free(program);
}

static stepdown_status compile(stepdown_device* device, const stepdown_subgraph* subgraph,
                               stepdown_program** compiled, stepdown_cost* cost,
                               const stepdown_errors* errors) {
  stepdown_program* program = calloc(1, sizeof *program + subgraph->node_count * sizeof(Product));
  if (!program) return out_of_memory(errors);
  program->device = device;
  cost->scratch_bytes = 0;
  for (size_t i = 0; i < subgraph->node_count; ++i) {
    if (!add_product(program, subgraph, subgraph->nodes[i], cost)) {
      destroy(program);
      return out_of_memory(errors);
    }
  }
  cost->weight_bytes = missing_weight_bytes(program);
  *compiled = program;
  return STEPDOWN_OK;
}

static stepdown_status prepare(stepdown_program* program, const stepdown_constants* constants,
                               const stepdown_errors* errors) {
  for (size_t operand = 0; operand < 2 * program->product_count; ++operand) {
    const stepdown_status status = load_weight(weight_at(program, operand), constants, errors);
    if (status != STEPDOWN_OK) return status;
  }
  return STEPDOWN_OK;
}

/* ---- Threads ---- */

/* OpenBLAS has one thread count for the whole process, and the host may rely on it. Runs overlap,
 * so the first to start saves it, the others may only lower it, and the last to end restores it. */
static pthread_mutex_t threads_mutex = PTHREAD_MUTEX_INITIALIZER;
static size_t active_runs;
static int host_threads;

static void borrow_threads(int threads) {
  pthread_mutex_lock(&threads_mutex);
  const int current = openblas_get_num_threads();
  const bool first = active_runs++ == 0;
  if (first) host_threads = current;
  if (first || threads < current) openblas_set_num_threads(threads);
  pthread_mutex_unlock(&threads_mutex);
}

static void return_threads(void) {
  pthread_mutex_lock(&threads_mutex);
  if (--active_runs == 0) openblas_set_num_threads(host_threads);
  pthread_mutex_unlock(&threads_mutex);
}

/* ---- Running ---- */

static uint64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static void* host_address(stepdown_buffer buffer) { return (char*)buffer.handle + buffer.offset; }

static float* address(const Location* location, const stepdown_run* run) {
  if (location->place == IN_INPUT) return host_address(run->inputs[location->position]);
  if (location->place == IN_OUTPUT) return host_address(run->outputs[location->position]);
  if (location->place == IN_WEIGHT) return location->weight->data;
  return (float*)host_address(run->scratch) + location->position / sizeof(float);
}

static const float* matrix_at(const Product* product, const Operand* operand, int64_t item,
                              const stepdown_run* run) {
  const float* matrix = address(&operand->location, run);
  for (size_t axis = product->batch_rank; axis-- > 0;) {
    matrix += item % product->batch_shape[axis] * operand->strides[axis];
    item /= product->batch_shape[axis];
  }
  return matrix;
}

static void multiply(const Product* product, int64_t item, const stepdown_run* run) {
  const Operand* left = &product->left;
  const Operand* right = &product->right;
  float* result = address(&product->result, run) + item * product->rows * product->columns;
  /* The result starts as garbage, perhaps NaN. With a beta of 0, BLAS doesn't read it. */
  cblas_sgemm(CblasRowMajor, left->transposed ? CblasTrans : CblasNoTrans,
              right->transposed ? CblasTrans : CblasNoTrans, product->rows, product->columns,
              product->depth, 1.0f, matrix_at(product, left, item, run), left->row_length,
              matrix_at(product, right, item, run), right->row_length, 0.0f, result,
              product->columns);
}

static stepdown_status run_product(const Product* product, const stepdown_run* run,
                                   const stepdown_errors* errors) {
  const uint64_t start = run->trace ? nanoseconds() : 0;
  for (int64_t item = 0; item < product->batch_size; ++item) {
    if (run->should_stop && run->should_stop(run->context)) return cancelled(errors);
    multiply(product, item, run);
  }
  if (run->trace) run->trace(run->context, "sgemm", product->result.id, start, nanoseconds());
  return STEPDOWN_OK;
}

static stepdown_status run_program(const stepdown_program* program, const stepdown_run* run,
                                   const stepdown_errors* errors) {
  stepdown_status status = STEPDOWN_OK;
  borrow_threads(program->device->threads);
  for (size_t i = 0; i < program->product_count && status == STEPDOWN_OK; ++i)
    status = run_product(&program->products[i], run, errors);
  return_threads();
  return status;
}

const stepdown_plugin* stepdown_plugin_entry(const stepdown_core* core) {
  (void)core;
  static const stepdown_plugin plugin = {
      .struct_size = sizeof plugin,
      .abi_version = STEPDOWN_ABI_VERSION,
      .oldest_core_abi = 1,
      .list_devices = list_devices,
      .open = open_device,
      .close = close_device,
      .supports = supports,
      .compile = compile,
      .destroy = destroy,
      .prepare = prepare,
      .run = run_program,
  };
  return &plugin;
}
