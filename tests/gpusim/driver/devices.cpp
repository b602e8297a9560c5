// Starting the driver, describing devices, and their primary contexts.

#include <algorithm>
#include <cstring>
#include <sstream>

#include "tests/gpusim/driver/state.hpp"

using namespace gpusim;

namespace {

constexpr std::int64_t kContextBytes = std::int64_t{96} << 20;

// As hexadecimal digits.
std::string uuid_of(const Card& card) {
  std::string digits = card.bus;
  std::erase_if(digits, [](char c) { return std::isxdigit(c) == 0; });
  std::reverse(digits.begin(), digits.end());
  digits.resize(32, 'a');
  return digits;
}

// CUDA_VISIBLE_DEVICES holds numbers or the starts of UUIDs. The first that is wrong ends the list.
std::vector<const Card*> visible_cards() {
  std::vector<const Card*> all;
  for (const Card& card : described().cards) all.push_back(&card);
  const char* variable = std::getenv("CUDA_VISIBLE_DEVICES");
  if (variable == nullptr) return all;
  std::vector<const Card*> visible;
  std::istringstream list(variable);
  for (std::string word; std::getline(list, word, ',');) {
    std::erase(word, '-');
    const auto found = std::find_if(all.begin(), all.end(), [&](const Card* card) {
      return word == std::to_string(card - all[0]) ||
             (word.size() > 3 && ("GPU" + uuid_of(*card)).starts_with(word));
    });
    if (found == all.end()) break;
    visible.push_back(*found);
  }
  return visible;
}

// The driver reserves addresses that AddressSanitizer guards unless it is told not to.
bool clashes_with_asan() {
  const char* options = std::getenv("ASAN_OPTIONS");
  return has_asan() &&
         (options == nullptr || std::strstr(options, "protect_shadow_gap=0") == nullptr);
}

CUresult start() {
  const Description& driver = described();
  if (clashes_with_asan()) return CUDA_ERROR_OUT_OF_MEMORY;
  if ((driver.module[0] == 0 && !driver.from_windows) || driver.denied) return CUDA_ERROR_NO_DEVICE;
  if (driver.version != driver.module && !driver.from_windows) {
    if (!driver.compat || driver.version < driver.module) return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    const auto consumer = [](const Card& card) {
      return card.name.find("GeForce") != std::string::npos;
    };
    if (std::any_of(driver.cards.begin(), driver.cards.end(), consumer)) {
      return CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE;
    }
  }
  for (const Card* card : visible_cards()) {
    if (!card->mig) state().devices.push_back({card, Ledger(*card)});
  }
  if (state().devices.empty()) return CUDA_ERROR_NO_DEVICE;
  state().started_in = process_id();
  return CUDA_SUCCESS;
}

template <class Body>
CUresult on_device(const char* function, CUdevice device, const void* result, const Body& body) {
  return call(function, Needs::kStart, [&]() -> CUresult {
    if (device < 0 || device >= std::ssize(state().devices)) return CUDA_ERROR_INVALID_DEVICE;
    if (result == nullptr) return CUDA_ERROR_INVALID_VALUE;
    CUctx_st& context = state().devices[device];
    if (const CUresult status = card_fault(&context, function)) return status;
    return body(context);
  });
}

template <class T>
CUresult give(T* result, T value) {
  if (result == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *result = value;
  return CUDA_SUCCESS;
}

CUresult give_text(char* result, int size, const std::string& text) {
  if (size <= 0) return CUDA_ERROR_INVALID_VALUE;
  std::snprintf(result, static_cast<std::size_t>(size), "%s", text.c_str());
  return CUDA_SUCCESS;
}

}  // namespace

GPUSIM_EXPORT CUresult cuInit(unsigned Flags) {
  return call(__func__, Needs::kNothing, [&] {
    if (Flags != 0) return CUDA_ERROR_INVALID_VALUE;
    return state().started_in != 0 ? CUDA_SUCCESS : start();
  });
}

GPUSIM_EXPORT CUresult cuDriverGetVersion(int* driverVersion) {
  return give(driverVersion, described().cuda);
}

GPUSIM_EXPORT CUresult cuGetErrorName(CUresult error, const char** pStr) {
#define NAMED(name) std::pair(CUDA_ERROR_##name, "CUDA_ERROR_" #name)
  for (const auto& [status, name] : std::initializer_list<std::pair<CUresult, const char*>>{
           NAMED(INVALID_VALUE), NAMED(OUT_OF_MEMORY), NAMED(NOT_INITIALIZED),
           NAMED(DEVICE_UNAVAILABLE), NAMED(NO_BINARY_FOR_GPU), NAMED(ECC_UNCORRECTABLE),
           NAMED(UNSUPPORTED_PTX_VERSION), NAMED(ILLEGAL_ADDRESS), NAMED(LAUNCH_TIMEOUT),
           NAMED(CONTEXT_IS_DESTROYED), NAMED(JIT_COMPILATION_DISABLED), NAMED(UNKNOWN)}) {
    if (status == error) return give(pStr, name);
  }
  *pStr = nullptr;
  return CUDA_ERROR_INVALID_VALUE;
}

GPUSIM_EXPORT CUresult cuDeviceGetCount(int* count) {
  return call(__func__, Needs::kStart,
              [&] { return give(count, static_cast<int>(state().devices.size())); });
}

GPUSIM_EXPORT CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return on_device(__func__, ordinal, device, [&](CUctx_st&) { return give(device, ordinal); });
}

GPUSIM_EXPORT CUresult cuDeviceGetName(char* name, int len, CUdevice dev) {
  return on_device(__func__, dev, name,
                   [&](CUctx_st& context) { return give_text(name, len, context.card->name); });
}

GPUSIM_EXPORT CUresult cuDeviceGetPCIBusId(char* pciBusId, int len, CUdevice dev) {
  return on_device(__func__, dev, pciBusId,
                   [&](CUctx_st& context) { return give_text(pciBusId, len, context.card->bus); });
}

GPUSIM_EXPORT CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice dev) {
  return on_device(__func__, dev, uuid, [&](CUctx_st& context) {
    for (std::size_t i = 0; i < sizeof uuid->bytes; ++i) {
      uuid->bytes[i] =
          static_cast<char>(std::stoi(uuid_of(*context.card).substr(2 * i, 2), nullptr, 16));
    }
    return CUDA_SUCCESS;
  });
}

GPUSIM_EXPORT CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice dev) {
  return on_device(__func__, dev, bytes,
                   [&](CUctx_st& context) { return give(bytes, context.card->memory); });
}

GPUSIM_EXPORT CUresult cuDeviceGetAttribute(int* pi, CUdevice_attribute attrib, CUdevice dev) {
  return on_device(__func__, dev, pi, [&](CUctx_st& context) {
    switch (attrib) {
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return give(pi, context.card->capability / 10);
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        return give(pi, context.card->capability % 10);
      case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
        if (context.card->prohibited) return give(pi, int{CU_COMPUTEMODE_PROHIBITED});
        return give(pi, int{context.card->exclusive ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS
                                                    : CU_COMPUTEMODE_DEFAULT});
      default: violation("this device attribute isn't simulated");
    }
  });
}

GPUSIM_EXPORT CUresult cuDevicePrimaryCtxRetain(CUcontext* pctx, CUdevice dev) {
  return on_device(__func__, dev, pctx, [&](CUctx_st& context) {
    if (context.sticky != CUDA_SUCCESS) return context.sticky;
    if (context.card->prohibited) return CUDA_ERROR_UNKNOWN;
    if (context.id == 0) {
      if (context.card->exclusive && context.ledger.others() > 0)
        return CUDA_ERROR_DEVICE_UNAVAILABLE;
      if (!context.ledger.take(kContextBytes)) return CUDA_ERROR_OUT_OF_MEMORY;
      context.id = ++state().latest_context_id;
      ++state().counters["contexts made"];
    }
    ++context.retained;
    return give(pctx, &context);
  });
}

GPUSIM_EXPORT CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned* flags, int* active) {
  return on_device(__func__, dev, active, [&](const CUctx_st& context) {
    *flags = 0;
    return give(active, context.id != 0 ? 1 : 0);
  });
}

// The real driver frees what is left with the context. That would hide leaks here, since a host
// that uses CUDA itself keeps the context alive; so tests retain it too.
GPUSIM_EXPORT CUresult cuDevicePrimaryCtxRelease_v2(CUdevice dev) {
  return on_device(__func__, dev, &dev, [&](CUctx_st& context) {
    if (context.retained == 0) return CUDA_ERROR_INVALID_CONTEXT;
    if (--context.retained == 0) destroy(&context);
    return CUDA_SUCCESS;
  });
}

// The references and the handle stay. The next retain starts a new life behind that same handle.
GPUSIM_EXPORT CUresult cuDevicePrimaryCtxReset_v2(CUdevice dev) {
  return on_device(__func__, dev, &dev, [&](CUctx_st& context) {
    destroy(&context);
    return CUDA_SUCCESS;
  });
}

GPUSIM_EXPORT CUresult cuCtxGetId(CUcontext ctx, unsigned long long* ctxId) {
  return call(__func__, Needs::kStart, [&] {
    return ctx->id == 0 ? CUDA_ERROR_CONTEXT_IS_DESTROYED : give(ctxId, ctx->id);
  });
}

GPUSIM_EXPORT CUresult cuCtxPushCurrent_v2(CUcontext ctx) {
  return call(__func__, Needs::kStart, [&] {
    if (ctx == nullptr) return CUDA_ERROR_INVALID_VALUE;
    context_stack().push_back(ctx);
    return CUDA_SUCCESS;
  });
}

GPUSIM_EXPORT CUresult cuCtxPopCurrent_v2(CUcontext* pctx) {
  return call(__func__, Needs::kStart, [&] {
    if (context_stack().empty()) return CUDA_ERROR_INVALID_CONTEXT;
    if (pctx != nullptr) *pctx = context_stack().back();
    context_stack().pop_back();
    return CUDA_SUCCESS;
  });
}

GPUSIM_EXPORT CUresult cuCtxGetCurrent(CUcontext* pctx) {
  return call(__func__, Needs::kStart, [&] {
    return give(pctx, context_stack().empty() ? nullptr : context_stack().back());
  });
}
